"""Reading and checking grids. Nothing here trains."""

from pathlib import Path

import pytest

import boldsam
from boldsam.errors import InputError
from boldsam.grids._cells import Store, entries_of
from boldsam.grids._grid import SHIPPED, read_grid
from boldsam.grids._schedule import Plan

HEAD = 'data = ["digits"]\nmodels = ["mlp"]\n'
BOLD = HEAD + 'methods = ["bold"]\n'


def cells(grid, shard=(1, 1)):
    plan = Plan(list(entries_of(read_grid(grid, {}, None, True))), Store(Path("out")), shard)
    return [cell for _, own in plan.unfinished() for cell in own]


@pytest.mark.filterwarnings("ignore:mlp with bold does not use")
@pytest.mark.parametrize(
    "text, cause",
    [
        (HEAD, "name the methods"),
        (HEAD + "methods = [bold]", "line 3"),
        (HEAD + 'methods = ["bold", "bolt"]', "bolt"),
        (HEAD + 'methods = ["bold", "bold"]', "comes twice"),
        (HEAD + 'methods = ["bold", "nowhere.py:make"]', "nowhere.py"),
        (BOLD.replace('"mlp"', '"mlp", "resnet19"'), "resnet19"),
        (BOLD.replace('"digits"', '"digits", "nowhere"'), "nowhere"),
        (BOLD + "seeds = 3", "list each seed"),
        (BOLD + "seed = [1]", "seeds"),
        (BOLD + "epochs = 3", r"put it under \[recipe\]"),
        (BOLD + "[recipe]\nepoch = 3", "epochs"),
        (BOLD + "[recipe]\nseed = 3", "list the seeds"),
        (BOLD + "[evaluate]\nbit_flips = 3", "true or false"),
        (BOLD + '[evaluate]\ncorruptions = "nowhere"', "no corrupted images"),
        (BOLD + f"seeds = {list(range(10_001))}", "above the limit of 10,000"),
        (HEAD + "[methods.bold]\ncandidates = [{lr = 1}]\n[methods.ste]", "bold has 1, ste has 0"),
        (HEAD + "[methods.bold]\ncandidates = [{epochs = 99}]", "and not epochs"),
        (HEAD + "[methods.bold-sam]\ncandidates = [{k = 1}, {k = 99999999}]", "trial 2.*above"),
        (HEAD + "[recipe]\nvalidation = 0\n[methods.bold]\ncandidates = [{}]", "validation"),
        (HEAD + "[methods.bold]\ncandidates = [{k = 1}, {k = 2}]", "trains as trial 1 does"),
        (HEAD + "[methods.bold]\n[methods.ste]\nimage_size = 16", "changes the data"),
        (HEAD + "[methods.bold]\ncandidates = [{}, {image_size = 16}]", "changes the data"),
        (HEAD + "[methods.bold]\nepoch_factor = 1e308", "at most 1,000"),
        (BOLD + '[recipe]\nmethod = "fp"', "has its own"),
        (BOLD + "[search]\nepochs = 1", "nothing to try"),
        (HEAD + '[methods.longer]\nlike = "bold"', "earlier method"),
        (HEAD + "[methods.bold]\nlike = 3", "'bold': like must be the name of an earlier method"),
        (HEAD + "[methods.bold]\ncandidates = [3]", "'bold': candidates must be a list of tables"),
        (HEAD + "[methods]\nbold = 3", "'bold': it must be a table"),
        ('models = ["mlp"]\nmethods = ["bold"]', r"data must be a list of at least one"),
        (BOLD + "recipe = 3", "recipe must be a table"),
        (BOLD + "[search]\nseed = 1", r"\[search\]: seed does not go here"),
        (BOLD + "[evaluate]\nexamples = 0", r"\[evaluate\]: examples must be a whole number"),
        (BOLD + "[evaluate]\nbitflips = true", "did you mean 'bit_flips'"),
        (BOLD + '[[more]]\ntitle = "x"', "number 1: unknown key 'title'"),
        (BOLD + "[[more]]\nseeds = [1]", "the pair 'digits and mlp' comes twice"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_reported_before_any_training(text, cause):
    Path("grid.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as mistake:
        boldsam.compare("grid.toml", "out")
    assert "\n" not in str(mistake.value) and not Path("out").exists()


def test_a_method_with_a_posterior_is_the_one_that_it_names():
    Path("grid.toml").write_text(HEAD + '[methods.STE]\nposterior = "ensemble"')
    assert [cell.settings["method"] for cell in cells("grid.toml")] == ["ste"]


def test_a_grid_as_notepad_saves_it_has_the_same_cells():
    text = SHIPPED["quick"].read_text().replace("\n", "\r\n")
    Path("grid.toml").write_bytes(text.encode("utf-8-sig"))
    assert cells("grid.toml") == cells("quick")


@pytest.mark.parametrize("grid", SHIPPED)
def test_shards_share_out_every_cell_once(grid):
    shards = [[cell.name for cell in cells(grid, (number, 3))] for number in (1, 2, 3)]
    assert all(shards)
    assert sorted(name for shard in shards for name in shard) == sorted(c.name for c in cells(grid))


def test_the_papers_grid_is_the_papers():
    found = {(c.data, c.model, c.settings["method"], c.settings.get("k")) for c in cells("paper")}
    assert found >= {
        (data, model, method, 500 if method == "bold-sam" else None)
        for data in ("cifar10", "cifar100")
        for model in ("resnet18", "vgg16", "vit")
        for method in ("fp", "ste", "ste-sam", "bold", "bold-sam")
    }


def test_a_dry_run_scales_with_the_epochs_and_writes_nothing():
    text = HEAD + '[methods.bold]\n[methods.longer]\nlike = "bold"\nepoch_factor = 1000\n'
    Path("grid.toml").write_text("seeds = [0, 1]\n" + text)
    found = boldsam.compare("grid.toml", "out", dry_run=True, jobs=2, settings={"width": 16})
    short, long = found["methods"]
    assert (found["cells"], short["cells"]) == (4, 2)
    assert found["estimate"] == pytest.approx((short["seconds"] + long["seconds"]) / 2)
    steps = 2 * 40_000 * (len(boldsam.data.load().train) * 0.9 // 64)
    assert long["seconds"] > steps * long["step"] and not Path("out").exists()


def test_a_folder_with_anothers_report_is_left_alone():
    Path("report.md").write_text("mine")
    with pytest.raises(InputError, match="is no comparison's"):
        boldsam.compare("quick", ".")
    assert Path("report.md").read_text() == "mine"
