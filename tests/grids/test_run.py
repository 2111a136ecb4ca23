"""Running grids. A worker is slow to start, so the quick tests run their cells in this process."""

import json
import shutil
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import FIXTURES, ROOT, contents

import boldsam
from boldsam.errors import InputError
from boldsam.grids import _worker as worker
from boldsam.grids._cells import Store, differing_key
from boldsam.grids._measure import Site, Sources
from boldsam.migrations.recipes import FORMER_DEFAULTS
from boldsam.recipe._key import Key
from boldsam.recipe.keys import KEYS

TITLE, NAME = "</title><script>alert(1)</script>", '<img src=x onerror="f()"> | *$_$*'
GRID = f"""
title = '{TITLE}'
data = ["digits"]
models = ["mlp"]
seeds = [0, 1]
recipe = {{ epochs = 2, width = 32 }}
evaluate = {{ examples = 8 }}

[methods.bold-sam]
candidates = [{{ lr = 0, real_lr = 0 }}, {{ k = 3 }}]

[methods.'{NAME}']
method = "ste"
candidates = [{{ lr = 0.01 }}, {{ lr = 0, real_lr = 0 }}]

[methods.longer]
like = "bold-sam"
epoch_factor = 2
"""
OWN = """
import os, signal, boldsam

def plain(model):
    return boldsam.optim.BOLD(model)

def fragile(model):
    optimizer = plain(model)
    if os.path.exists("broken"):
        optimizer.step = lambda closure: os.kill(os.getpid(), signal.SIGKILL)
    return optimizer
"""


@pytest.fixture(autouse=True)
def no_history_plots_in_workers(monkeypatch):
    skip = "from boldsam.training import _plot; _plot.draw_history = lambda history: b''; "
    monkeypatch.setattr(worker, "_START", skip + worker._START)


@pytest.fixture
def whole(monkeypatch):
    """A folder with the grid, and in `out` the cells and the report of an unbroken run."""
    sources = Sources(Site("cpu", {}, {}))
    (folder := Path("whole")).mkdir()
    (folder / "grid.toml").write_text(GRID)

    def run(_, cell):
        return worker.run_cell(cell, Store(folder / "out"), sources)

    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "run", run)
        boldsam.compare(folder / "grid.toml", folder / "out", jobs=1, device="cpu", quiet=True)
    return folder


def skip_pictures(monkeypatch):
    monkeypatch.setattr("boldsam.grids._report.draw_pictures", lambda summary: [])


def report(out):
    return json.loads(Path(out, "report.json").read_text())


def without_times(summary):
    return [method | {"seconds": None} for method in summary["groups"][0]["methods"]]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.sources = [], set(), []
        self.feed(path.read_text("utf-8"))

    def handle_data(self, text):
        self.texts.append(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]


def check_the_search(whole):
    ours, theirs, longer = report(whole / "out")["groups"][0]["methods"]
    assert [trial["chosen"] for trial in ours["search"] + theirs["search"]] == [0, 1, 1, 0]
    assert (longer["settings"]["k"], longer["epochs"], longer["search"]) == (3, 4, [])
    trials = [json.loads(path.read_text()) for path in whole.glob("out/cells/*_trial_*")]
    assert len(trials) == 4 and not any("test" in trial for trial in trials)


def check_the_figures(whole):
    group = report(whole / "out")["groups"][0]
    ours, theirs, _ = (method["error"] for method in group["methods"])
    alone = boldsam.train(epochs=2, width=32, k=3, seed=1, threads=1, quiet=True)
    assert ours["values"][1] == pytest.approx(1 - alone.result["accuracy"])
    paired = stats.ttest_rel(theirs["values"], ours["values"]).confidence_interval()
    gain = group["gains"][0]["error"]
    assert (gain["mean"] - gain["interval"], gain["mean"] + gain["interval"]) == (
        pytest.approx(tuple(paired))
    )
    severities = [point["mean"] for point in group["methods"][0]["severities"]]
    assert severities[0] == pytest.approx(ours["mean"])
    assert np.mean(severities[1:]) == pytest.approx(group["methods"][0]["corrupted_error"]["mean"])


def check_the_files(whole):
    page, markdown = Page(whole / "out/report.html"), (whole / "out/report.md").read_text("utf-8")
    assert {TITLE, NAME} <= set(page.texts) and "script" not in page.tags
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 5
    assert r'| \<img src=x onerror="f()"\> \| \*\$\_\$\* | 2 | 2 |' in markdown
    assert "2 seeds, 1,298 examples, 2 or 4 epochs" in markdown
    assert [Image.open(path).format for path in whole.glob("out/*.png")] == ["PNG"] * 5


@pytest.mark.slow
def test_a_killed_grid_goes_on_in_two_workers_to_the_same_table(whole, monkeypatch):
    skip_pictures(monkeypatch)
    command = [sys.executable, "-m", "boldsam", "compare", whole / "grid.toml", "--out", "out"]
    with subprocess.Popen([*command, "--jobs", "1"], stderr=subprocess.PIPE, text=True) as job:
        assert any(line.startswith("[5/10]") for line in job.stderr)
        job.kill()
    before = {name: text for name, text in contents("out/cells").items() if name.endswith(".json")}
    assert 5 <= len(before) < 10
    resumed = boldsam.compare(whole / "grid.toml", "out", jobs=2, quiet=True)
    assert without_times(resumed) == without_times(report(whole / "out"))
    assert before.items() <= contents("out/cells").items()


def check_unlike_cells(whole):
    shutil.copytree(whole / "out/cells", "copy/cells")
    digits, again = boldsam.data.load(), partial(boldsam.compare, whole / "grid.toml", "copy")
    np.savez("other.npz", x=digits.train.inputs, y=digits.train.labels)
    with pytest.raises(InputError, match="had other data for digits"):
        again(data={"digits": "other.npz"})
    (cell,) = Path("copy/cells").glob("*longer_seed1*")
    cell.write_text(cell.read_text().replace('"schedule": "cosine"', '"schedule": "constant"'))
    with pytest.raises(InputError, match="schedule had another default"):
        again(seeds=[0, 1, 2])
    with pytest.raises(InputError, match="differ in schedule"):
        again(report_only=True)


def test_a_grid_is_searched_measured_and_reported(whole):
    check_the_search(whole)
    check_the_figures(whole)
    check_the_files(whole)
    check_unlike_cells(whole)


@pytest.mark.slow
def test_a_crash_costs_one_cell_which_is_tried_again(monkeypatch):
    skip_pictures(monkeypatch)
    Path("own.py").write_text(OWN)
    Path("grid.toml").write_text(
        'data = "digits"\nmodels = "mlp"\nmethods = ["own.py:fragile", "own.py:plain"]\n'
        "recipe = { epochs = 1, width = 16 }\n"
        "evaluate = { corruptions = false, bit_flips = false, sharpness = false }"
    )
    Path("broken").touch()
    first = boldsam.compare("grid.toml", "out", jobs=1, quiet=True)
    assert (first["finished"], [f["error"] for f in first["failed"]]) == (
        1,
        ["its process died with status -9"],
    )
    assert "Failed: digits, mlp, own.py:fragile" in Path("out/report.md").read_text("utf-8")
    Path("broken").unlink()
    second = boldsam.compare("grid.toml", "out", quiet=True)
    fragile, plain = second["groups"][0]["methods"]
    assert not second["failed"] and fragile["error"] == plain["error"]


def test_cells_of_format_1_are_found_and_reported(monkeypatch):
    skip_pictures(monkeypatch)
    shutil.copytree(FIXTURES / "comparison-v1", "out")
    before = report("out")
    found = boldsam.compare("out/grid.toml", "out")
    assert found["finished"] == 2 and contents("out/cells") == contents(
        FIXTURES / "comparison-v1/cells"
    )
    assert before["groups"][0]["methods"][0].items() <= found["groups"][0]["methods"][0].items()


def test_a_grid_of_format_1_goes_on_with_its_own_defaults(monkeypatch):
    shutil.copytree(FIXTURES / "comparison-v1", "out")
    field = KEYS["label_smoothing"]
    changed = field._replace(default=0.3, key=Key("", field.key.span, stored=True))
    monkeypatch.setitem(FORMER_DEFAULTS, field.name, 0.0)
    monkeypatch.setitem(KEYS, field.name, changed)
    sites = []
    monkeypatch.setattr(
        "boldsam.grids._compare.run_plan", lambda _, given, say: sites.extend(given)
    )
    skip_pictures(monkeypatch)
    for out in ("out", "new"):
        boldsam.compare("out/grid.toml", out, seeds=[0, 1], jobs=1)
    assert [site.former.get(field.name) for site in sites] == [0, None]
    assert sites[0].former["gradients"] == "exact"


def test_a_grid_goes_on_under_the_rules_that_read_its_finished_cells(monkeypatch):
    shutil.copytree(FIXTURES / "comparison-v1", "out")
    for cell in Path("out/cells").iterdir():
        content = json.loads(cell.read_text())
        content["recipe"]["reader"] = 2
        cell.write_text(json.dumps(content))
    sites = []
    monkeypatch.setattr("boldsam.grids._compare.run_plan", lambda _, own, say: sites.extend(own))
    skip_pictures(monkeypatch)
    boldsam.compare("out/grid.toml", "out", seeds=[0, 1], jobs=1)
    assert sites[0].former["reader"] == 2


def test_seeds_have_a_mean_though_one_dropped_an_augmentation():
    mirrored = {"seed": 0, "flip": True, "epochs": 3}
    assert differing_key(mirrored, {"seed": 1, "flip": False, "epochs": 3}) is None
    assert differing_key(mirrored, {"seed": 1, "flip": False, "epochs": 4}) == "epochs"


def test_a_damaged_cell_is_named():
    shutil.copytree(FIXTURES / "comparison-v1", "out")
    (cell,) = Path("out/cells").glob("*seed0*")
    cell.write_text(cell.read_text().replace('"mean_error"', '"mean"'))
    with pytest.raises(InputError, match=r"seed0.* is damaged \(corruptions.mean_error"):
        boldsam.compare("out/grid.toml", "out", report_only=True)


def test_the_published_report_is_that_of_the_cpu_grids_cells(monkeypatch):
    monkeypatch.setattr("boldsam.grids._figures._draw", lambda *arguments: b"")
    shutil.copytree(ROOT / "results/cpu/cells", "out/cells")
    found = boldsam.compare("cpu", "out", report_only=True)
    assert found["finished"] == found["cells"] == len(list(Path("out/cells").iterdir()))
    assert Path("out/report.md").read_bytes() == (ROOT / "results/cpu/report.md").read_bytes()


@pytest.mark.slow
def test_no_legend_of_the_published_report_runs_over_the_edge():
    shutil.copytree(ROOT / "results/cpu/cells", "out/cells")
    boldsam.compare("cpu", "out", report_only=True)
    pictures = [np.asarray(Image.open(path).convert("L")) for path in Path("out").glob("*.png")]
    assert [pixels[:, [0, -1]].min() for pixels in pictures] == [255] * 5
