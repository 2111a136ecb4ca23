"""Kernels in other threads, in forked workers, and with no place to keep their code."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, python

from boldsam.nn import BoolConv2d

PACK = """
import numpy as np
from boldsam.kernels import packing
assert packing.all_unit(np.ones(3, np.float32))
print(sum(packing.all_unit.stats.cache_hits.values()))
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with no compiled code, and a way to count its cache hits."""
    skip = shutil.ignore_patterns("__pycache__")
    kernels = shutil.copytree(ROOT / "src/boldsam", tmp_path / "boldsam", ignore=skip) / "kernels"
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return kernels, lambda **variables: int(python("-c", PACK, env=inherited | variables))


@pytest.mark.slow  # Each count starts Python, and most compile.
def test_compiled_code_is_kept_until_any_kernel_source_changes(installed):
    kernels, hits = installed
    assert [hits(), hits()] == [0, 1]
    for changed in ("_tiles.py", "../_core/llvm.py"):
        with (kernels / changed).open("a") as source:
            source.write("# changed\n")
        assert hits() == 0


@pytest.mark.slow
def test_an_install_with_no_writable_cache_still_runs(installed, tmp_path):
    kernels, hits = installed
    # Files in the folders' places stop root too, which permissions would not.
    (kernels / "__pycache__").touch()
    (tmp_path / "home").touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    assert [hits(**home), hits(**home)] == [0, 0]


def test_concurrent_callers_get_their_own_results():
    torch.set_num_threads(2)
    layer, inputs = BoolConv2d(128, 128, 3), torch.randn(6, 8, 128, 20, 20)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(layer, inputs), map(layer, inputs)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_pool_of_its_own():
    script = """
import os, threading
from boldsam._core.threads import run_in_parts
both = threading.Barrier(2, timeout=20)
meet = lambda: run_in_parts(lambda start, stop: both.wait(), 2, 1, threads=2)
meet()
if os.fork() == 0:
    meet()
    print("met", flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script) == "met\n"
