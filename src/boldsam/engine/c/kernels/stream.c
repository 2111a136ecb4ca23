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

#ifdef MODEL_OUTPUT_EXPONENT
#define BS_COMPUTED whole
#define BS_ACCEPTS bs_accepts_fixed
typedef int64_t bs_margins;
#else
#define BS_COMPUTED outputs
#define BS_ACCEPTS bs_accepts
typedef float bs_margins;
#endif

#ifdef BS_SMOOTHING
/* Says whether the mean of some margins reaches the threshold. For whole numbers that is exact, and
 * needs no routine for floats. */
static int bs_reaches(bs_margins sum, const float *threshold) {
#ifdef MODEL_OUTPUT_EXPONENT
    const uint32_t bits = bs_bits(*threshold), field = bits >> 23 & 255;
    const int32_t shift = (int32_t)(field ? field : 1) - 150 - MODEL_OUTPUT_EXPONENT;
    int64_t least = (int64_t)((bits & 0x7FFFFFu) | (field ? 0x800000u : 0)) * BS_SMOOTHING;
    if ((bits & 0x7FFFFFFFu) > 0x7F800000u) return 0; /* NaN */
    if (shift > 0) least <<= shift < 8 ? shift : 8; /* That is beyond any margin already. */
    if (!(bits >> 31)) least = -least;
    if (shift < 0) least >>= shift > -40 ? -shift : 40;
    return sum >= -least;
#else
    return sum / BS_SMOOTHING >= *threshold;
#endif
}

/* A word's score is its logit less the largest other one, averaged over the last answers. It makes an
 * event when it reaches the threshold, unless it did so in the BS_REST answers before. */
static void bs_answer(model_stream *stream, int best) {
    const bs_output *outputs = stream->BS_COMPUTED;
    bs_output second = outputs[!best];
    int word, at;
    for (at = 0; at < MODEL_OUTPUT_SIZE; at++)
        if (at != best && outputs[at] > second) second = outputs[at];
    for (word = 0; word < MODEL_OUTPUT_SIZE - 1; word++) {
        const bs_output margin = outputs[word] - (word == best ? second : outputs[best]);
        bs_output *recent = stream->margins + word * BS_SMOOTHING;
        bs_margins sum = 0;
        for (at = 0; at < BS_SMOOTHING; at++)
            sum += recent[at] = at + 1 < BS_SMOOTHING && stream->answered ? recent[at + 1] : margin;
        if (bs_reaches(sum, &stream->threshold)) {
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
#ifdef BS_TAKES_READINGS
    stream->spoilt -= stream->spoilt > 0;
    if (!BS_ACCEPTS(stream->held, BS_HELD, 0)) {
        memset(stream->held, 0, sizeof stream->held);
        stream->spoilt = BS_FRAMES;
    }
#endif
    bs_advance(stream->held, stream->BS_COMPUTED, (uint8_t *)stream->memory, --stream->until);
    if (stream->until) return;
    stream->until = BS_FRAMES_APART;
#ifdef MODEL_OUTPUT_EXPONENT
    bs_floats(stream->whole, MODEL_OUTPUT_SIZE, MODEL_OUTPUT_EXPONENT, stream->outputs);
#endif
    if (stream->spoilt) memset(stream->outputs, 0xFF, sizeof stream->outputs); /* NaNs */
    bs_answer(stream, stream->spoilt ? MODEL_BAD_INPUT : bs_largest(stream->BS_COMPUTED));
}
#else
static void bs_hear(model_stream *stream) {
#ifdef MODEL_OUTPUT_EXPONENT
    const int best = model_run_int(stream->held, stream->whole, stream->memory);
    bs_floats(stream->whole, MODEL_OUTPUT_SIZE, MODEL_OUTPUT_EXPONENT, stream->outputs);
    if (best == MODEL_BAD_INPUT) memset(stream->outputs, 0xFF, sizeof stream->outputs); /* NaNs */
    bs_answer(stream, best);
#else
    bs_answer(stream, model_run(stream->held, stream->outputs, stream->memory));
#endif
}
#endif

void model_start(model_stream *stream) {
    memset(stream, 0, sizeof *stream);
#ifdef BS_FRAMES
    bs_begin(stream->BS_COMPUTED, (uint8_t *)stream->memory);
    stream->until = BS_FRAMES;
#endif
#ifdef BS_SMOOTHING
    stream->threshold = MODEL_THRESHOLD;
#endif
}

static void bs_take(model_stream *stream, const bs_input *samples, size_t count) {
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
}

#ifdef BS_FIXED_CHANNELS
int model_push(model_stream *stream, const model_input_t *samples, size_t count) {
    uint32_t channel = (uint32_t)(stream->filled + BS_DROPPED) % BS_FIXED_CHANNELS;
    for (; count; count--, samples++) {
        const bs_input fixed =
            bs_kind_of(samples) == BS_FINITE ? bs_in_fixed_point(samples, model_input_bits[channel]) : MODEL_GAP;
        bs_take(stream, &fixed, 1);
        if (++channel == BS_FIXED_CHANNELS) channel = 0;
    }
    return bs_next_event(stream);
}

int model_push_int(model_stream *stream, const model_int_t *samples, size_t count) {
#else
int model_push(model_stream *stream, const model_input_t *samples, size_t count) {
#endif
    bs_take(stream, samples, count);
    return bs_next_event(stream);
}
