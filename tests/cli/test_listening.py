"""From clips and background to events."""

import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from c_support import needs
from stream_cases import RATE, babble, write_job
from support import chirp

import boldsam
from boldsam import engine
from boldsam.engine.describing import describe
from boldsam.engine.format.file import read
from boldsam.errors import InputError
from boldsam.training import Callback

SMALL = {"window": 0.6, "batch_size": 32, "stages": "16x1,16x1", "threads": 1, "quiet": True}
pytestmark = pytest.mark.filterwarnings(
    "ignore:the .* minutes of background", "ignore:.* most words are missed"
)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = write_job(tmp_path_factory.mktemp("job"))
    data = {"data": root / "clips", "background": root / "background", "out": root / "run"}
    with pytest.warns(UserWarning, match="0.2 minutes .* vouch only for 899 false alarms an hour"):
        run = boldsam.train(**data, **SMALL, epochs=5, budget="4KiB", false_alarms=30)
    assert run.export(root / "model.safetensors").stat().st_size <= 4096
    return root


def test_the_words_of_a_stream_are_found_and_scored(cli, job):
    events = json.loads(cli(f"predict {job}/model.safetensors {job}/long.wav --events --json").out)
    assert [event["class"] for event in events["events"]] == ["up", "down"] * 3
    assert [event["time"] % 4 for event in events["events"]] == pytest.approx([2.5] * 6, abs=0.4)
    scores = json.loads(cli(f"evaluate {job}/run --data {job}/long.wav --json").out)
    assert (scores["missed"], scores["false_per_hour"], scores["words"]) == (0, 0, 6)
    assert min(point["missed"] for point in scores["curve"]) == 0
    printed = cli(f"evaluate {job}/model.safetensors --data {job}/long.wav").out
    assert (
        "missed 0.0% (0 of 6 words), 0.00 false alarms an hour" in printed and "stored" in printed
    )


def test_a_run_and_its_file_score_as_training_said(job):
    result, keys = boldsam.Run(job / "run").result, ("missed", "false_per_hour", "words", "hours")
    assert result["hours"] == pytest.approx(9 / 3600) and result["words"] == 6
    for model in ("run", "model.safetensors"):
        scores = boldsam.evaluate(job / model)
        assert [scores[key] for key in keys] == [result[key] for key in keys]


def test_the_limits_of_a_model_that_listens_hold_for_its_stream_and_a_second(job):
    def least(**limit):
        with pytest.raises(InputError, match="or more") as refusal:
            boldsam.train(data=job / "clips", **SMALL | limit, budget="4KiB")
        return int(re.search(r"(\d+) or more", str(refusal.value))[1])

    about, listens = describe(job / "model.safetensors"), {"background": job / "background"}
    assert least(ram=1, **listens) == pytest.approx(about["ram_bytes"], abs=32)
    assert least(instructions=1, **listens) == pytest.approx(1.05 * about["instructions"], 0.02)


class Trickle(io.BytesIO):
    """A pipe that gives an odd number of bytes at a time, and notes when the first line came."""

    printed_at = None

    def read1(self, size):
        if self.printed_at is None and sys.stdout.buffer.getvalue():
            self.printed_at = self.tell() / 2 / RATE
        return super().read1(777)


def test_samples_on_stdin_give_the_same_events_as_they_arrive(cli, job, monkeypatch):
    expected = cli(f"predict {job}/model.safetensors {job}/long.wav --events").out
    pipe = Trickle(soundfile.read(job / "long.wav", dtype="int16")[0].tobytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    assert cli(f"predict {job}/model.safetensors - --events").out == expected
    assert pipe.printed_at == pytest.approx(float(expected.split()[0]), abs=0.06)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((job / "long.wav").read_bytes())))
    assert "must be raw" in cli(f"predict {job}/model.safetensors - --events").err


class Live(io.BytesIO):
    """A microphone, whose samples end with Ctrl-C."""

    def read1(self, size):
        if block := super().read1(size):
            return block
        raise KeyboardInterrupt


def test_ctrl_c_keeps_the_events_and_a_dead_recorder_is_named(cli, job, monkeypatch):
    pipe = Live(soundfile.read(job / "long.wav", dtype="int16")[0].tobytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    stopped = cli(f"predict {job}/model.safetensors - --events --json")
    assert stopped.status == 130 and len(json.loads(stopped.out)["events"]) == 6
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    dead = cli(f"predict {job}/model.safetensors - --events")
    assert dead.status == 1 and "no samples came" in dead.err


def test_a_file_is_not_scored_on_a_background_that_has_changed(job):
    soundfile.write(more := job / "background" / "more.wav", babble(30, 2), RATE)
    try:
        with pytest.warns(UserWarning, match="only the clips: the background .* has changed"):
            assert "missed" not in boldsam.evaluate(job / "model.safetensors")
    finally:
        more.unlink()


def test_a_background_that_holds_a_clip_is_refused(job):
    with pytest.raises(InputError, match=r"holds the clip \S+0\.wav, and must be without"):
        boldsam.train(data=job / "clips", background=job, **SMALL, epochs=1)
    shutil.copytree(job / "background", "background")
    shutil.copy(job / "clips/up/7.wav", "background/stray.wav")
    with pytest.raises(InputError, match=r"7\.wav, as background/stray\.wav"):
        boldsam.train(data=job / "clips", background="background", **SMALL, epochs=1)


def test_a_word_at_the_very_start_is_heard_and_scored(job):
    sound = soundfile.read(job / "long.wav", dtype="int16")[0][2 * RATE : 4 * RATE]
    soundfile.write("a.wav", sound, RATE)
    Path("a.txt").write_text("0\t0.3\tup\n")
    (event,) = engine.load(job / "model.safetensors").events("a.wav")
    assert (event["class"], event["time"]) == ("up", pytest.approx(0.3, abs=0.15))
    scores = boldsam.evaluate(job / "model.safetensors", "a.wav")
    assert (scores["missed"], scores["hours"]) == (0, 2 / 3600)


def test_a_recording_without_words_has_no_share_of_them_missed(cli, job):
    soundfile.write("a.wav", babble(4, 1), RATE)
    Path("a.txt").touch()
    printed = cli(f"evaluate {job}/model.safetensors --data a.wav").out
    assert "no words" in printed and "%" not in printed
    assert printed.split("False alarms an hour")[1].split()[1:] == ["0.00", "stored"]


def test_a_threshold_that_misses_most_words_is_named(job):
    data = {"data": job / "clips", "background": job / "background"}
    with pytest.warns(UserWarning, match="most words are missed"):
        assert boldsam.train(**data, **SMALL, epochs=1, false_alarms=1e-9).result["missed"] == 1


def test_a_word_that_fills_its_file_is_heard_at_any_rate(job):
    word = chirp(True, 44100)
    soundfile.write("a.flac", word + np.random.default_rng(0).normal(0, 0.003, len(word)), 44100)
    graph = read(job / "model.safetensors")  # So small a model is less sure of a bare word.
    lenient = replace(graph, events=graph.events | {"threshold": 0.0})
    (event,) = engine.PackedModel(lenient, None, 1).events("a.flac")
    assert event["class"] == "up" and 0 < event["time"] <= 0.3


@pytest.mark.slow
@needs("host", "c++")
def test_the_c_and_the_sketch_hear_the_same_words(cli, job):
    here = Path(__file__).parent
    shutil.copy(here.parents[1] / "examples/device/listen/listen.ino", ".")
    cli(f"export {job}/run --out model.c")
    checked = cli(f"check model.c --data {job}/long.wav")
    assert not checked.status and "In a stream of 24 s: 6 of 6 events agree" in checked.out
    build = f"c++ -std=c++11 -Wall -Wextra -Werror -I{here}/arduino -include Arduino.h -x c++"
    subprocess.run(
        [*build.split(), "-include", "model.c", "listen.ino", "-o", "sketch"], check=True
    )
    at_16_khz = soundfile.read(job / "long.wav", dtype="int16")[0].repeat(2).tobytes()
    assert subprocess.check_output("./sketch", input=at_16_khz).split() == [b"up", b"down"] * 3


class Interrupt(Callback):
    is_armed = True

    def on_epoch_start(self, state):
        if state.epoch == 3 and self.is_armed:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_one_folder_of_clips_is_enough_and_a_resumed_run_ends_on_the_same_bytes(job):
    shutil.copytree(job / "background", "background")
    settings = {"data": job / "clips" / "up", "background": "background", "epochs": 3, **SMALL}
    whole = boldsam.train(**settings, out="whole")
    assert whole.classes == ["up", "background"]
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(**settings, out="broken", callbacks=[interrupt := Interrupt()])
    with pytest.raises(InputError, match="threshold at its end"):
        boldsam.Run("broken").export("a.safetensors")
    interrupt.is_armed, again = False, {"out": "broken", "resume": True, "quiet": True}
    soundfile.write("other.wav", babble(30, 2), RATE)
    with pytest.raises(InputError, match="does not hold the background"):
        boldsam.train(**again, background="other.wav", callbacks=[interrupt])
    resumed = boldsam.train(**again, callbacks=[interrupt])
    assert (
        resumed.export("a.safetensors").read_bytes() == whole.export("b.safetensors").read_bytes()
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"false_alarms": "1%"}, "counts an hour"),
        ({"background": "nowhere"}, "no background at"),
        ({"background": None, "false_alarms": 2}, "give --background"),
        ({"posterior": "ensemble"}, "posterior does not go with background"),
        ({"data": "digits", "window": None}, "background is for clips of sound"),
    ],
)
def test_what_cannot_listen_is_refused(job, settings, cause):
    with pytest.raises(InputError, match=cause):
        boldsam.train(
            **{"data": job / "clips", "background": job / "background"} | SMALL | settings
        )
    assert not Path("runs").exists()
