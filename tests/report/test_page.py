"""What the page of `boldsam report` says and holds."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from report_cases import NASTY, Page, clips, houses, log, photos, trained_on
from scipy import stats
from support import Interrupt

import boldsam
from boldsam.cli import main
from boldsam.engine.describing import describe
from boldsam.errors import InputError
from boldsam.report._intervals import root_mean_interval, share_interval, wilson


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def content(uri):
    return io.BytesIO(base64.b64decode(uri.partition(",")[2]))


@pytest.mark.draws
def test_a_classifiers_page_has_the_runs_figures_in_their_order(run_of):
    page = Page((run := run_of(photos)).report("page.html"))
    assert page.sections == ["confusions", "classes", "suspects", "device", "curves", "advice"]
    low, high = stats.binomtest(27, 30).proportion_ci(method="wilson")
    for words in (
        "gets 90.0% of 30 test examples right",
        f"{low:.1%} to {high:.1%} 95% interval",
        "33.3% by always guessing",
        "108 examples trained the model, 12 were for validation, and 30 tested",
        "'=cat' taken for 'dog', 2 times",
        "Add examples of '=cat'",
        "labelled '=cat', looks like 'dog' test, suspicion",
        "This page holds some of the data",
        f"Packed file {run.export('model.safetensors').stat().st_size:,} bytes",
    ):
        assert words in page.text
    cell = re.search('<template id="c1-2">(.*?)</template>', page.html)[1]  # '<' sorts first.
    shown = re.findall('src="(.*?)".*?<b>(.*?)</b>', cell)
    assert sorted(name for _, name in shown) == [f"test/=cat/wrong-{at}.png" for at in (0, 1)]
    for uri, name in shown:
        own = Image.open(Path(run.recipe["data"], name))
        assert Image.open(content(uri)).convert("L").tobytes() == own.tobytes()


def test_names_stay_text_and_nothing_points_outside_the_page(run_of):
    for write, text in (photos, NASTY), (houses, "<i>south</i>"):
        page = Page(run_of(write).report("page.html"))
        assert text in page.text and len(page.all("script")) == 1 and not page.all("i")
        links = [own[key] for _, own in page.tags for key in ("src", "href") if key in own]
        assert links and all(link.startswith(("data:", "#")) for link in links)
        assert not any(key.startswith("on") for _, own in page.tags for key in own)
        assert str(run_of(write).path.parent) not in page.html


def test_each_kind_shows_its_examples(run_of):
    sound, series, table = (Page(run_of(own).report("page.html")) for own in (clips, log, houses))
    samples, rate = soundfile.read(content(sound.all("audio")[0]["src"]))
    assert rate == 8000 and 0.3 < abs(samples).max() < 0.7
    assert len(series.all("polyline")[0]["points"].split()) == 16
    assert re.search(r"log\.csv:\d+-\d+", series.text)
    assert re.search(r"Group Accuracy Examples Split (Ada|Bo|Cy|Di|Ed) ", series.text)
    assert "of one group, so it says nothing of other groups" in series.text
    assert table.sections[:2] == ["errors", "suspects"] and "always guessing the mean" in table.text
    assert re.search(
        r"labelled [\d,]+, predicted [\d.]+ [^:]*houses.csv:7 area [\d.]+ town", table.text
    )


@pytest.mark.parametrize("write", [photos, clips, log, houses])
def test_no_examples_leaves_out_the_data_and_its_names(run_of, write):
    assert command("report", run_of(write).path, "--no-examples", "--out", "page.html") == 0
    page = Page("page.html")
    assert not re.search(r"webp|audio/|<polyline|<dl|\.png|\.wav|csv:\d", page.html)
    assert not re.search(r"\b(Ada|Bo|Cy|Di|Ed|north)\b", page.text)
    assert "This page holds no examples" in page.text and "95% interval" in page.text


def test_moved_data_is_named_and_the_rest_is_shown(tmp_path):
    run = trained_on(photos, tmp_path)
    Path("data").rename("moved")
    with pytest.warns(UserWarning, match="no data at"):
        page = Page(run.report())
    assert (
        f"no data at {tmp_path / 'data'}" in page.text and "taken for 'dog', 2 times" in page.text
    )
    assert page.sections == ["confusions", "classes", "device", "advice"]
    assert "suspects" in Page(run.report(data="moved")).sections
    with pytest.raises(InputError, match="no data at"):
        run.report(data="mistyped/path")
    next(Path("moved/train/dog").iterdir()).unlink()
    Path("moved").rename("data")
    assert "The data has changed" in Page(run.report()).text


def test_a_packed_file_gets_a_report(run_of, capsys):
    (run := run_of(photos)).export("model.safetensors")
    assert command("report", "model.safetensors", "--data", run.recipe["data"], "--json") == 0
    page = Page(json.loads(capsys.readouterr().out)["file"])
    assert "gets 90.0% of 30" in page.text and "suspects" in page.sections


def test_the_device_is_set_beside_the_budget_and_the_advice_follows_the_curves():
    run = boldsam.train(budget="4KiB", ram="2KiB", epochs=1, train_size=128, quiet=True)
    size, text = run.export("model.safetensors").stat().st_size, Page(run.report()).text
    assert f"{size:,} bytes, of the 4,096 allowed" in text and "of the 2,048 allowed" in text
    about = describe(Path("model.safetensors"))
    assert (
        f"{about['ram_bytes']:,} bytes, of" in text and f"{about['instructions']:,} instr" in text
    )
    table = Page(run.path / "report.html").html.partition(">Layer<")[2].partition("</table>")[0]
    cells = np.int64(re.findall(r'">(\d+)</td>', table.replace(",", ""))).reshape(-1, 3)
    assert f"{about['flash_bytes']:,} bytes, of the 4,096 allowed" in text
    assert 0 < about["flash_bytes"] - cells[:, 0].sum() < 350  # Names, and tables of offsets.
    assert 0.9 < cells[:, 1].max() / about["ram_bytes"] <= 1
    assert cells[:, 2].sum() == about["instructions"]
    assert "--epochs 3" in text and "--budget 8KiB" in text and "more training data" not in text
    run = boldsam.train(method="bold", epochs=20, train_size=40, quiet=True)
    text = Page(run.report()).text
    assert "Get more training data" in text and "Allow a larger" not in text


def test_an_unfinished_run_says_so_and_a_new_run_removes_the_old_page():
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(out="run", epochs=3, width=8, callbacks=[Interrupt(2)], quiet=True)
    assert "the figures after epoch 1" in Page(boldsam.Run("run").report()).text
    boldsam.train(out="run", epochs=1, width=8, overwrite=True, quiet=True)
    assert not Path("run/report.html").exists()


def test_a_file_of_the_users_is_not_replaced(run_of, capsys):
    shutil.copy(run_of(houses).recipe["data"], "mine.html")
    assert command("report", run_of(houses).path, "--out", "mine.html") == 1
    assert "is no model's report" in capsys.readouterr().err
    assert Path("mine.html").read_text().startswith("area")


def test_many_classes_and_examples_keep_to_the_pages_room(monkeypatch):
    monkeypatch.setattr("boldsam.report._cards._ROOM", 20_000)
    draw = np.random.default_rng(0)
    parts = [boldsam.data.Examples(draw.normal(size=(600, 4)), np.arange(600) % 120) for _ in "ab"]
    data = boldsam.data.Data(*parts, [f"c{at}" for at in range(120)])
    run = boldsam.train(data=data, model="mlp", width=8, epochs=1, quiet=True)
    page = Page(run.report(data=data))
    assert "20 more are left out" in page.text and 50 < len(page.all("dl")) < 150
    assert "Find out whether it has learnt anything" in page.text


def test_train_ends_on_the_weak_points_and_the_command(capsys):
    photos(Path("data"))
    command("train", "--data", "data", "--out", "my run", "--width", 32, "--epochs", 20, "--quiet")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "The weakest class is '=cat': 80.0% of its 10 test examples are right.",
        "The commonest confusion is '=cat' taken for 'dog', 2 times.",
        "To see where it fails: boldsam report 'my run'",
    ]


def test_intervals_cover_the_truth_even_if_groups_differ():
    draw, groups, covered = np.random.default_rng(0), np.arange(400) // 40, np.zeros(3)
    for _ in range(300):
        hits = draw.random(400) < draw.beta(4, 1, 10)[groups]
        intervals = share_interval(hits, groups), wilson(hits.mean(), 400)
        intervals += (root_mean_interval(draw.normal(0, 0.8, 400) ** 2, None),)
        covered += [low <= 0.8 <= high for low, high in intervals]
    assert covered[0] > 270 and covered[1] < 200 and 270 < covered[2] < 297
