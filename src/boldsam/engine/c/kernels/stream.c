/* Takes a stream in pieces of any size. It collects BS_HELD elements, which are a frame or a whole
 * window, hands them to the model, and then drops the oldest BS_DROPPED. */

/* Adds an event to the queue, in which equal events in a row take one place. */
static void bs_queue(model_stream *stream, int event) {
    const int32_t places = (int32_t)(sizeof stream->events / sizeof *stream->events);
    int32_t last = (stream->first + stream->waiting + places - 1) % places;
    if (!stream->waiting || stream->events[last] != event || stream->repeats[last] == 0xFFFFu) {
        if (stream->waiting == places) {
            stream->lost += stream->lost != 0xFFFFFFFFu;
            return;
        }
        stream->waiting++, last = (last + 1) % places;
        stream->events[last] = (int16_t)event, stream->repeats[last] = 0;
    }
    stream->repeats[last]++;
}

static int bs_next_event(model_stream *stream) {
    const int32_t first = stream->first;
    if (!stream->waiting) return MODEL_NO_EVENT;
    if (!--stream->repeats[first]) {
        stream->first = (first + 1) % (int32_t)(sizeof stream->events / sizeof *stream->events);
        stream->waiting--;
    }
    return stream->events[first];
}

#ifdef BS_SMOOTHING
/* A word's score is its logit less the largest other one, averaged over the last answers. It makes an
 * event when it reaches the threshold, unless it did so in the BS_REST answers before. */
static void bs_answer(model_stream *stream, int best) {
    const float *outputs = stream->outputs;
    float second = outputs[!best];
    int word, at;
    for (at = 0; at < MODEL_OUTPUT_SIZE; at++)
        if (at != best && outputs[at] > second) second = outputs[at];
    for (word = 0; word < MODEL_OUTPUT_SIZE - 1; word++) {
        const float margin = outputs[word] - (word == best ? second : outputs[best]);
        float *recent = stream->margins + word * BS_SMOOTHING, sum = 0;
        for (at = 0; at < BS_SMOOTHING; at++)
            sum += recent[at] = at + 1 < BS_SMOOTHING && stream->answered ? recent[at + 1] : margin;
        if (sum / BS_SMOOTHING >= stream->threshold) {
            if (!stream->resting[word]) bs_queue(stream, word);
            stream->resting[word] = BS_REST;
        } else if (stream->resting[word]) {
            stream->resting[word]--;
        }
    }
    stream->answered = 1;
}
#else
#define bs_answer bs_queue
#endif

#ifdef BS_FRAMES
/* Takes one frame through the layers. An answer is due when `until` comes down to 0. */
static void bs_hear(model_stream *stream) {
#ifdef BS_TAKES_FLOATS
    stream->spoilt -= stream->spoilt > 0;
    if (!bs_accepts(stream->held, BS_HELD, 0)) {
        memset(stream->held, 0, sizeof stream->held);
        stream->spoilt = BS_FRAMES;
    }
#endif
    bs_advance(stream->held, stream->outputs, (uint8_t *)stream->memory, --stream->until);
    if (stream->until) return;
    stream->until = BS_FRAMES_APART;
    if (stream->spoilt) memset(stream->outputs, 0xFF, sizeof stream->outputs); /* NaNs */
    bs_answer(stream, stream->spoilt ? MODEL_BAD_INPUT : bs_largest(stream->outputs));
}
#else
static void bs_hear(model_stream *stream) {
    bs_answer(stream, model_run(stream->held, stream->outputs, stream->memory));
}
#endif

void model_start(model_stream *stream) {
    memset(stream, 0, sizeof *stream);
#ifdef BS_FRAMES
    bs_begin(stream->outputs, (uint8_t *)stream->memory);
    stream->until = BS_FRAMES;
#endif
#ifdef BS_SMOOTHING
    stream->threshold = MODEL_THRESHOLD;
#endif
}

int model_push(model_stream *stream, const model_input_t *samples, size_t count) {
    while (count) { /* While `filled` is below 0, the samples lie between two windows. */
        const uint32_t room = (uint32_t)((stream->filled < 0 ? 0 : BS_HELD) - stream->filled);
        const size_t taken = count < room ? count : (size_t)room;
        if (stream->filled >= 0) memcpy(stream->held + stream->filled, samples, taken * sizeof *samples);
        stream->filled += (int32_t)taken, samples += taken, count -= taken;
        if (stream->filled < BS_HELD) continue;
        bs_hear(stream);
        stream->filled = BS_HELD - BS_DROPPED;
#if BS_DROPPED < BS_HELD
        memmove(stream->held, stream->held + BS_DROPPED, (size_t)stream->filled * sizeof *samples);
#endif
    }
    return bs_next_event(stream);
}
