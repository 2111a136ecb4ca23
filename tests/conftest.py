import functools
import gc

import hypothesis
import pytest
import torch

import boldsam

gc.set_threshold(50_000)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test is seeded, and has its own working folder and data cache."""
    # Without a GPU, `torch.manual_seed` would spend its time on a traceback for a later CUDA.
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOLDSAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("BOLDSAM_MIRROR", raising=False)
    monkeypatch.setattr("boldsam._core.progress._SECONDS_BEFORE", 1e9)  # However slow the machine.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # For subprocesses, as tests run side by side.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True, scope="session")
def shared_machine_code(request, tmp_path_factory):
    """The engine compiles a model once, for all tests and all of pytest-xdist's workers."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if hasattr(request.config, "workerinput") else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boldsam._core.code_cache.cache_folder", lambda: folder)
        yield


@pytest.fixture(autouse=True)
def no_history_plots(request, monkeypatch):
    """Drawing takes longer than most of these runs do."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("boldsam.training._plot.draw_history", lambda history: b"")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`boldsam.train`, once for each set of settings. Copy such a run before you change it."""

    @functools.cache
    def train(**settings):
        return boldsam.train(out=tmp_path_factory.mktemp("run"), quiet=True, **settings)

    return train


@pytest.fixture(scope="session", autouse=True)
def imports_are_not_collected():
    """Tracing and compiling set off many collections, which would visit all that was imported."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
