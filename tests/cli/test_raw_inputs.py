"""From sounds, a sensor's log and a table to answers: in torch, in the engine and in C."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from c_support import TARGETS, needs
from support import ROOT, chirp, python, write_sound_folders

import boldsam
from boldsam import engine

pytestmark = pytest.mark.filterwarnings("ignore:.*(copies|same inputs)")


def exported(folder, **keys):
    run = boldsam.train(out=folder / "run", quiet=True, threads=1, **keys)
    run.export(folder / "model.safetensors")
    return run


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    clips = write_sound_folders((folder := tmp_path_factory.mktemp("sounds")) / "clips", 24)
    keys = {"group": "^(.)_", "test_groups": "b", "stages": "16x1", "batch_size": 8}
    exported(folder, data=clips, epochs=12, **keys)
    return folder


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder, time = tmp_path_factory.mktemp("series"), np.arange(2400)
    is_fast, noise = time // 200 % 2, np.random.default_rng(0).normal(0, 0.1, 2400)
    columns = {"who": time // 400, "label": np.where(is_fast, "run", "walk"), "b": 1000 + noise}
    columns["a"] = 9.8 + np.sin(time * np.where(is_fast, 1.2, 0.2))
    pd.DataFrame(columns).to_csv(folder / "log.csv", index=False)
    keys = {"group": "who", "window": 40, "stages": "16x1,16x1", "batch_size": 16}
    exported(folder, data=folder / "log.csv", epochs=8, **keys)
    return folder


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    folder, draws = tmp_path_factory.mktemp("prices"), np.random.default_rng(0)
    frame = pd.DataFrame({"area": draws.uniform(20, 120, 600).round(1)})
    frame["town"] = draws.choice(["Oslo", "Rome", '=*/"'], 600)
    frame["price"] = 5e6 + 1000 * frame.area + 50_000 * (frame.town == "Oslo")
    frame.loc[::50, "area"] = np.nan
    frame.to_csv(folder / "prices.csv", index=False)
    exported(folder, data=folder / "prices.csv", label="price", task="regression", budget="4KiB")
    return folder


def answers(outcome):
    return json.loads(outcome.out)["predictions"]


@pytest.mark.parametrize(
    ("kind", "model", "score"),
    [
        ("sounds", "resnet-budget", "accuracy"),
        ("series", "resnet-1d", "accuracy"),
        ("prices", "mlp-binary", "r2"),
    ],
)
def test_each_kind_gets_its_model_and_its_file_scores_alike(kind, model, score, request):
    run = boldsam.Run((folder := request.getfixturevalue(kind)) / "run")
    assert run.recipe["model"] == model and run.result[score] > 0.9
    assert boldsam.evaluate(run)[score] == pytest.approx(run.result[score], abs=1e-4)
    packed = boldsam.evaluate(folder / "model.safetensors")
    assert packed[score] == pytest.approx(run.result[score], abs=0.01)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["sounds", "series", "prices"])
def test_the_c_takes_raw_inputs_and_gives_the_engines_answers(cli, kind, target, request):
    file = request.getfixturevalue(kind) / "model.safetensors"
    assert cli(f"export {file} --out model.c").status == 0
    found = json.loads(cli(f"check model.c --target {target} --examples 12 --json").out)
    assert (found["agreement"], found["examples"]) == (1, 12)
    if target != "host":
        about = json.loads(cli(f"info {file} --json").out)
        assert about["ram_bytes"] == found["arena_bytes"] < found["ram_bytes"]
        assert 0 < found["flash_bytes"] - about["flash_bytes"] < found["code_bytes"] + 300
        total = sum(layer["instructions"] for layer in found["layers"])
        assert total == pytest.approx(found["instructions"], rel=0.01)
        assert found["data_bytes"] == found["flash_bytes"] - found["code_bytes"]


@needs("host")
def test_check_fails_for_a_source_that_computes_something_else(cli, sounds):
    cli(f"export {sounds}/model.safetensors --out model.c")
    source = Path("model.c")
    assert cli(f"check model.c --data {sounds}/clips/up").status == 0
    source.write_text(source.read_text().replace(" v0 = ", " v0 = 0 * "))
    assert cli(f"check model.c --data {sounds}/clips").status == 1
    source.write_text(source.read_text()[:5000])
    assert "model.c is cut short" in cli("check model.c").err


@needs("host")
def test_check_gives_the_compiler_your_flags(cli, sounds):
    cli(f"export {sounds}/model.safetensors --out model.c")
    assert "does not compile" in cli("check model.c --cflags '-Os -Dsums=+'").err
    assert "cannot read --cflags" in cli("check model.c --cflags '-DA=\"b'").err


@pytest.mark.slow
@pytest.mark.parametrize("target", [pytest.param(t, marks=needs(t)) for t in ("cortex-m0", "rv32")])
def test_check_counts_on_chips_without_an_fpu_what_info_estimates(cli, sounds, target):
    cli(f"export {sounds}/model.safetensors --out model.c")
    found = json.loads(cli(f"check model.c --target {target} --examples 2 --json").out)
    about = json.loads(cli(f"info {sounds}/model.safetensors --json").out)
    assert found["agreement"] == 1 and found["instructions"] > about["instructions"]
    # Most signs of this small model are alike, which makes it quicker than estimated.
    assert 0.95 < about["instructions_on"][target] / found["instructions"] < 1.2


def test_a_missing_compiler_is_one_line(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, err = cli("check model.c --target cortex-m4")
    assert status and "install gcc-arm-none-eabi" in err and err.count("\n") == 1


def test_one_sound_gets_one_class_however_it_is_saved_and_bad_files_are_named(cli, sounds):
    Path("new").mkdir()
    for rate, subtype in [(8000, "PCM_U8"), (16000, "PCM_16"), (44100, "PCM_24"), (48000, "FLOAT")]:
        sound = chirp(True, rate)
        soundfile.write(f"new/{rate}.wav", sound, rate, subtype)
        soundfile.write(f"new/{rate} stereo.FLAC", np.stack([sound, sound / 2], 1), rate)
    for suffix in ("ogg", "mp3"):
        soundfile.write(f"new/lossy.{suffix}", chirp(True, 32000), 32000)
    soundfile.write("new/silent.wav", np.zeros(999), 8000)
    Path("new/cut.wav").write_bytes(Path("new/16000.wav").read_bytes()[:3000])
    outcome = cli(f"predict {sounds}/model.safetensors new --top 5 --json")
    assert [one["class"] for one in answers(outcome)] == ["up"] * 10 and outcome.status == 1
    assert "cut.wav is cut short" in outcome.err and "silent.wav is silent" in outcome.err
    top = answers(outcome)[0]["top"]
    assert [one["class"] for one in top] == ["up", "down"]
    assert sum(one["confidence"] for one in top) == pytest.approx(1)


def test_hops_give_a_class_for_each_time(cli, sounds):
    model = engine.load(file := sounds / "model.safetensors")
    length = model._standardize.samples
    clips = [np.pad(chirp(rises), (length - 2400) // 2) for rises in (True, False, False, True)]
    soundfile.write("long.wav", np.concatenate(clips), 8000)
    outcome = cli(f"predict {file} long.wav --hop {length / 8000} --top 2 --csv")
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert [row["class"] for row in rows] == model.predict(clips) == ["up", "down", "down", "up"]
    assert [float(row["time"]) for row in rows] == pytest.approx(np.arange(4) * length / 8000)
    assert rows[0]["class_2"] == "down"
    with pytest.warns(UserWarning, match="only the loudest stretch"):
        model.predict("long.wav")


def test_a_log_is_answered_window_by_window_whatever_its_columns_order(cli, series):
    pd.read_csv(series / "log.csv")[["a", "who", "b"]][200:600].to_csv("new.csv", index=False)
    found = answers(cli(f"predict {series}/model.safetensors new.csv --hop 100 --json"))
    assert [one["input"] for one in found] == [f"new.csv:{n}-{n + 39}" for n in (2, 102, 202, 302)]
    assert [one["class"] for one in found] == ["run", "run", "walk", "walk"]


def test_a_measurement_is_in_its_own_units_and_a_new_word_is_answered(cli, prices):
    Path("new.csv").write_text("town,area\nOSLO,100\nRome,40\nLima,?\nRome,big\n")
    outcome = cli(f"predict {prices}/model.safetensors new.csv --json")
    first, second, third = (one["value"] for one in answers(outcome))
    assert (first, second) == pytest.approx((5_150_000, 5_040_000), abs=12_000)
    assert 5e6 < third < 5.2e6 and "does not know lima in column 'town'" in outcome.err
    assert "row 5: 'big'" in outcome.err and outcome.status == 1
    model = engine.load(prices / "model.safetensors")
    assert model.predict(pd.DataFrame({"area": [100], "town": ["Oslo"]})) == [first]
    assert (prices / "model.safetensors").stat().st_size <= 4096


def test_regression_scores_are_hand_workable(cli, prices):
    frame = pd.read_csv(prices / "prices.csv")[:50]
    frame.to_csv("some.csv", index=False)
    errors = engine.load(prices / "model.safetensors").predict(frame) - frame.price
    found = json.loads(cli(f"evaluate {prices}/model.safetensors --data some.csv --json").out)
    expected = {"rmse": (errors**2).mean() ** 0.5, "mae": errors.abs().mean()}
    expected["r2"] = 1 - (errors**2).mean() / frame.price.var(ddof=0)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "line",
    [
        "train {data} --balance",
        "certify {data}",
        "evaluate {folder}/run --bit-flips",
        "predict {folder}/model.safetensors {folder}/prices.csv --top 2",
    ],
)
def test_what_is_for_classes_says_so(cli, prices, line):
    data = f"--data {prices}/prices.csv --label price --task regression"
    status, _, err = cli(line.format(data=data, folder=prices))
    assert status and "class" in err and err.count("\n") == 1


@pytest.mark.draws
def test_training_says_how_each_column_was_read_and_plots_a_measurement(cli, prices):
    data = f"--data {prices}/prices.csv --label price --task regression"
    _, out, err = cli(f"train {data} --epochs 2 --out run")
    assert "a gap is marked" in out + err and "oslo, rome" in out + err and "R²" in out
    assert Path("run/metrics.png").stat().st_size > 1000


def test_predicting_sounds_imports_no_torch(sounds):
    script = "import sys, boldsam.engine as e; print(e.load(sys.argv[1]).predict(sys.argv[2]))"
    script += "; assert 'torch' not in sys.modules"
    clip = sounds / "clips" / "down" / "a_0.wav"
    assert python("-c", script, sounds / "model.safetensors", clip) == "['down']\n"


@pytest.mark.slow
def test_ram_limits_the_model_that_a_budget_picks(cli, sounds):
    line = f"train --data {sounds}/clips --budget 30KiB --epochs 1"
    assert cli(f"{line} --ram 12KiB --out run").status == 0
    assert 4000 < json.loads(cli("info run --json").out)["ram_bytes"] <= 12 * 1024
    assert boldsam.Run("run").recipe["stages"].count(",") == 1


@pytest.mark.slow
@needs("host", "cmake", "make", "c++")
def test_the_examples_for_devices_build_and_hear(cli, sounds):
    shutil.copytree(ROOT / "examples" / "device", "device")
    cli(f"export {sounds}/model.safetensors --out device/listen/model.c")
    samples = engine.load(sounds / "model.safetensors")._standardize.samples
    clip = (np.pad(chirp(True), (samples - 2400) // 2) * 32767).astype("<i2").tobytes()
    for command in ("cmake -S device -B build", "cmake --build build"):
        subprocess.run(command.split(), check=True, capture_output=True)
    assert subprocess.check_output("build/listen", input=2 * clip).split()[::4] == [b"up", b"up"]
    stand_ins = Path(__file__).with_name("arduino")
    build = f"c++ -I{stand_ins} -include Arduino.h -x c++ device/listen/listen.ino"
    subprocess.run([*build.split(), "-x", "none", "build/libmodel.a", "-o", "sketch"], check=True)
    at_16_khz = np.frombuffer(clip, "<i2").repeat(2).tobytes()
    assert subprocess.check_output("./sketch", input=at_16_khz).split()[-1] == b"up"
