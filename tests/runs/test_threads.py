"""How many threads training and scoring take, in a container too."""

from pathlib import Path

import pytest
import torch

import boldsam
from boldsam._core import cpu
from boldsam.cli import main

V1 = "4:cpuset:/other\n3:cpu,cpuacct:/docker/abc\n"


@pytest.fixture
def container(monkeypatch):
    """Lay out a process's cgroups in the working folder, on a host of 64 cores."""
    monkeypatch.setattr(cpu, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(cpu, "_CGROUPS", Path("groups"))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)

    def lay_out(own, files):
        Path("own").write_text(own)
        for name, text in files.items():
            (path := Path("groups", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    return lay_out


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/box\n", {"pod/cpu.max": "100000 50000", "pod/box/cpu.max": "max 100000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ("", {}, 64),
    ],
)
def test_the_count_of_cores_keeps_to_the_quota(container, own, files, cores):
    container(own, files)
    assert cpu.usable_cores() == cores


def test_training_and_scoring_keep_to_the_quota_unless_threads_are_given(container):
    container("0::/\n", {"cpu.max": "200000 100000"})
    torch.set_num_threads(5)
    model, seen = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10)), []
    model.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    run = boldsam.train(model=model, epochs=1, train_size=64, quiet=True)
    boldsam.evaluate(run, model=model)
    assert set(seen) == {2}
    boldsam.evaluate(run, model=model, threads=3)
    assert (seen[-1], torch.get_num_threads()) == (3, 5)


def test_evaluate_gives_a_packed_file_its_threads(trained, monkeypatch):
    path, loaded, load = (
        trained(epochs=1, width=16).export("m.safetensors"),
        [],
        boldsam.engine.load,
    )
    monkeypatch.setattr(
        boldsam.engine, "load", lambda *a, **k: loaded.append(load(*a, **k)) or loaded[-1]
    )
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", str(path), "--threads", "7"])
    assert loaded[0].threads == 7
