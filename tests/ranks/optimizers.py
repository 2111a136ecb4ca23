"""Each of two ranks runs this: the optimizers under DistributedDataParallel."""

import copy
import runpy
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from optimizer_cases import OPTIMIZERS, Case
from support import ROOT, assert_same
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from boldsam import bayes
from boldsam.optim import BOLDSAM, Probe, distribute, passes


def assert_same_on_ranks(own):
    everyones = [None, None]
    dist.all_gather_object(everyones, own)
    assert_same(*everyones)


class Ranked(Case):
    """Each rank has its own batch and its own dropout masks."""

    def __init__(self, name, is_told=True, **options):
        super().__init__(name, dropout=0.1)
        self.inner, self.reductions, self.factors = self.model, 0, iter(())
        self.model = DistributedDataParallel(self.model, **options)
        self.model.register_comm_hook(None, self.count)
        if is_told:
            distribute(self.optimizer, self.model)
        torch.manual_seed(1 + dist.get_rank())
        self.x = torch.randn_like(self.x)

    def count(self, state, bucket):
        self.reductions += 1
        return allreduce_hook(None, bucket)

    def loss(self, rows=slice(None)):
        return super().loss(rows) * next(self.factors, 1)

    def weights(self):
        return copy.deepcopy([list(self.model.parameters()), self.optimizer.state_dict()])

    def train_alike(self, steps):
        for _ in range(steps):
            assert_same_on_ranks(self.train(1).weights())
        return self


def check_reductions(name):
    start, case = Ranked(name).weights(), Ranked(name).train_alike(12)
    assert case.reductions == 12 * (2 if name == "single" else 1)
    assert any(
        bool((now.sign() != first.sign()).any())
        for now, first in zip(case.weights()[0], start[0], strict=True)
        if now.dim() > 1 and now.shape != (3, 12)  # The last layer is real.
    )
    for unable in (Ranked(name, is_told=False), Ranked(name, static_graph=True)):
        assert unable.train_alike(3).reductions == 3 * case.passes


def check_one_non_finite_rank(name):
    for spoilt in range(OPTIMIZERS[name][0]):
        case = Ranked(name).train(2)
        before = case.weights()
        case.factors = iter([1] * spoilt + [torch.nan] * dist.get_rank())
        assert case.train(1).optimizer.last_step.skipped
        assert_same(case.weights(), before)
        assert not case.train_alike(2).optimizer.last_step.skipped


def check_loops_held_back(name):
    case = Ranked(name)
    for _ in range(3):
        case.optimizer.zero_grad()
        for rows, context in [(slice(8), case.model.no_sync), (slice(8, 16), nullcontext)]:
            with context():
                for _ in passes(case.optimizer):
                    case.loss(rows).backward()
        case.optimizer.step()
        assert_same_on_ranks(case.weights())


def check_a_spoilt_loop_held_back(name):
    case = Ranked(name).train(2)
    before = case.weights()
    with case.model.no_sync():
        case.run_passes([torch.nan if dist.get_rank() else 1])
    for _ in passes(case.optimizer):
        case.loss().backward()
    case.optimizer.step(lambda: None)  # As Lightning's manual mode calls it.
    assert case.optimizer.last_step.skipped
    assert_same(case.weights(), before)


def check_loops_in_the_buckets_own_memory():
    gradients = []
    for is_view in (False, True):
        case = Ranked("bold-sam", is_told=False, gradient_as_bucket_view=is_view).train(2)
        case.run_passes([1, 2])
        gradients.append([parameter.grad for parameter in case.model.parameters()])
    assert_same(*gradients)


def check_a_steered_radius_and_a_wrapped_model():
    case = Ranked("bold-sam", is_told=False)
    case.optimizer = BOLDSAM(case.model, "auto")
    assert case.train_alike(5).reductions == 5


def check_a_probe_that_differs_between_ranks():
    class Half(Probe):
        def bits(self, weights):
            return torch.arange(dist.get_rank(), sum(map(torch.numel, weights)), 2)

    for rule in ("accumulate", "single"):
        case = Ranked("bold-sam", is_told=False)
        case.optimizer = BOLDSAM(case.model, lr=1, rule=rule, probe=Half())
        assert case.train_alike(3).optimizer.last_step.flips


def check_a_posterior_that_was_not_told():
    posterior = bayes.SGLD(torch.nn.Linear(2, 2), 10)
    with pytest.warns(UserWarning, match="distribute"):
        next(passes(posterior))


def check_example(name, reductions):
    counted, build = [], DistributedDataParallel.__init__

    def hook(state, bucket):
        counted.append(bucket.index())
        return allreduce_hook(None, bucket)

    def build_counting(self, *arguments, **options):
        build(self, *arguments, **options)
        self.register_comm_hook(None, hook)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DistributedDataParallel, "__init__", build_counting)
        found = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert_same_on_ranks(list(found["model"].parameters()))
    assert found["accuracy"] > 0.8
    assert counted.count(0) == 5 * 6 * reductions


dist.init_process_group("gloo")
for name in OPTIMIZERS:
    check_reductions(name)
    check_one_non_finite_rank(name)
    if name != "single":
        check_loops_held_back(name)
        check_a_spoilt_loop_held_back(name)
check_loops_in_the_buckets_own_memory()
check_a_steered_radius_and_a_wrapped_model()
check_a_probe_that_differs_between_ranks()
check_a_posterior_that_was_not_told()
check_example("in_accelerate.py", reductions=1)
check_example("in_lightning.py", reductions=2)  # One for each micro-batch of the last pass.
print("checked")
