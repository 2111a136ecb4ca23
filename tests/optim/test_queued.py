"""A GPU's path, on which the host reads nothing. Without one, the CPU is told to take it."""

from contextlib import contextmanager

import pytest
import torch
from optimizer_cases import OPTIMIZERS, Case
from support import assert_same
from torch.overrides import TorchFunctionMode

import boldsam
from boldsam.nn import plain_torch
from boldsam.optim import SAM

READS = {
    *("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"),
    *("nonzero", "unique", "masked_select", "tensor", "new_tensor", "as_tensor"),
}
UNWAITED = ["bold", "bop", "bold-sam", "single", "previous", "sam", "asam"]


class Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen, self.is_watching = [], True

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        is_masked = name.endswith("etitem__") and getattr(arguments[1], "dtype", 0) == torch.bool
        if self.is_watching and (name in READS or is_masked):
            self.seen.append(name)
        return function(*arguments, **options or {})


@pytest.fixture
def like_a_gpu(monkeypatch):
    @contextmanager
    def pretending():
        with monkeypatch.context() as patch, plain_torch():
            patch.setattr("boldsam.backends.modes._QUEUED_DEVICES", ("cpu",))
            patch.setattr("boldsam.training.batches._free_bytes", lambda device: 1e9)
            adam = __import__("torch.optim.adam", fromlist=["adam"])
            patch.setattr(adam, "_get_capturable_supported_devices", lambda **_: ["cpu"])
            yield

    return pretending


def made(name):
    case = Case(name)
    if name == "sam":
        base = torch.optim.AdamW(case.model.parameters(), 0.01, capturable=True)
        case.optimizer = SAM(case.model, base, 0.5)
    return case


@pytest.mark.parametrize("name", UNWAITED)
def test_a_step_reads_nothing(name, like_a_gpu):
    def closure():
        reads.is_watching = False  # The layers check their bits, which they do on a CPU alone.
        loss = case.closure()
        reads.is_watching = True
        return loss

    with like_a_gpu():
        case = made(name).train(1)
        with Reads() as reads:
            for _ in range(2):
                case.optimizer.step(closure)
    assert reads.seen == []


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_takes_the_steps_of_the_host(name, like_a_gpu):
    with like_a_gpu():
        queued = made(name).train(4)
    with plain_torch():
        host = Case(name).train(4)
    torch.testing.assert_close(queued.model.state_dict(), host.model.state_dict())
    assert queued.optimizer.last_step.flips == host.optimizer.last_step.flips
    assert queued.optimizer.last_step.probe_flips == host.optimizer.last_step.probe_flips
    assert queued.optimizer.state_dict()["boldsam"]["steps"] == 4


@pytest.mark.parametrize("spoilt", [0, 1])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_non_finite_pass_is_taken_back(name, spoilt, like_a_gpu):
    def closure():
        case.optimizer.zero_grad()
        loss = case.loss() * next(factors)
        loss.backward()
        return loss

    with like_a_gpu():
        case = made(name).train(2)
        before = case.state()
        factors = iter([1] * min(spoilt, case.passes - 1) + [torch.inf, 1])
        case.optimizer.step(closure)
        assert case.optimizer.last_step.skipped
        assert_same(case.state(), before)
        assert_same(case.train(2).state(), made(name).train(4).state())


@pytest.mark.parametrize("name", UNWAITED)
def test_lightnings_empty_closure_skips_spoilt_passes_and_reads_nothing(name, like_a_gpu):
    with like_a_gpu():
        case = made(name).train(2)
        before = case.state()
        case.run_passes([torch.inf])
        with Reads() as reads:
            case.optimizer.step(lambda: None)
    assert reads.seen == [] and case.optimizer.last_step.skipped
    assert_same(case.state(), before)


@pytest.mark.parametrize("method", ["bold-sam", "ste-sam"])
def test_a_run_learns_from_data_that_stays_on_the_device(method, like_a_gpu, monkeypatch):
    settings = {"model": "resnet-tiny", "epochs": 2, "crop": 1, "train_size": 512, "quiet": True}
    with like_a_gpu():
        resident = boldsam.train(method=method, out="resident", **settings)
        monkeypatch.setattr("boldsam.training.batches._SHARE_OF_FREE_MEMORY", 0)
        streamed = boldsam.train(method=method, out="streamed", **settings)
    assert_same(*(boldsam.load(run).state_dict() for run in (resident, streamed)))
    assert resident.history[1]["train_loss"] < 0.7 * resident.history[0]["train_loss"]


@pytest.mark.parametrize("posterior", ["sgvb", "swag", "bernoulli"])
def test_a_posterior_draws_alike_in_any_layout(posterior, like_a_gpu):
    settings = {"model": "resnet-tiny", "width": 8, "epochs": 2, "train_size": 256, "draws": 2}
    with like_a_gpu():
        run = boldsam.train(posterior=posterior, quiet=True, **settings)
        assert boldsam.evaluate(run)["nll"] == pytest.approx(run.result["nll"], abs=0.002)


@pytest.mark.gpu
@pytest.mark.parametrize("name", UNWAITED)
def test_a_step_on_cuda_never_waits(name):
    case = made(name)
    case.model.cuda()
    case.x, case.y = case.x.cuda(), case.y.cuda()
    case.train(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        case.train(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not case.optimizer.last_step.skipped
