"""What every optimizer must do, in both calling forms."""

import copy
import functools
import io
import pickle
import warnings

import pytest
import torch
from optimizer_cases import OPTIMIZERS, Case
from support import assert_same
from torch import nn

from boldsam.errors import TrainingError
from boldsam.nn import (
    boolean_weights,
    plain_torch,
)
from boldsam.optim import passes


@pytest.fixture(params=OPTIMIZERS)
def name(request):
    return request.param


@functools.cache
def unbroken(name, steps, norm=True):
    """The state after plain steps, which many tests compare theirs with."""
    return Case(name, norm).train(steps).state()


@pytest.fixture
def case(name):
    return Case(name).train(2)


def test_it_learns_and_counts_the_bits_that_it_flips(name):
    case, total = Case(name), 0
    first = case.loss().item()
    for _ in range(30):
        before = [case.model[index].weight >= 0 for index in (0, 3)]
        case.train(1)
        after = [case.model[index].weight >= 0 for index in (0, 3)]
        flips = sum(int((a != b).sum()) for a, b in zip(before, after, strict=True))
        assert case.optimizer.last_step.flips == flips
        total += flips
    assert total > 0 and case.loss().item() < 0.8 * first
    assert all((weight.abs() == 1).all() for weight in boolean_weights(case.model).values())


def test_a_step_returns_the_first_loss_and_reports_the_rise(case):
    losses = []
    returned = case.optimizer.step(lambda: losses.append(case.closure()) or losses[-1])
    assert len(losses) == case.passes and returned is losses[0]
    rise = losses[1].item() - losses[0].item() if case.passes == 2 else None
    assert case.optimizer.last_step.sharpness == rise and rise != 0


def test_both_calling_forms_and_both_paths_end_alike(name):
    looped = Case(name)
    with plain_torch():
        for _ in range(12):
            looped.run_passes()
            looped.optimizer.step()
    assert_same(looped.state(), unbroken(name, 12))


def test_running_statistics_advance_once_from_the_first_pass(case):
    norm, seen = case.model[1], []
    expected = copy.deepcopy(norm)
    norm.register_forward_hook(lambda _, inputs, out: seen.append((inputs[0], norm.training)))
    case.train(1)
    expected(seen[0][0])
    assert_same(dict(norm.named_buffers()), dict(expected.named_buffers()))
    assert norm.num_batches_tracked == 3 and [mode for _, mode in seen] == [True] * case.passes


def test_both_passes_draw_the_same_dropout_mask(name):
    case, masks = Case(name, dropout=0.5), []
    case.model[4].register_forward_pre_hook(lambda _, inputs: inputs[0] + 0.5)
    case.model[4].register_forward_hook(lambda _, inputs, out: masks.append(out == 0))
    case.train(2)
    assert_same(masks[case.passes - 1], masks[0])
    assert not torch.equal(masks[case.passes], masks[0])


def test_a_resumed_run_equals_an_unbroken_one(name):
    file = io.BytesIO()
    torch.save(Case(name).train(6).state(), file)
    file.seek(0)
    resumed = Case(name)
    weights, state = torch.load(file, weights_only=True)
    resumed.model.load_state_dict(weights)
    resumed.optimizer.load_state_dict(state)
    assert_same(resumed.train(6).state(), unbroken(name, 12))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda case: pickle.loads(pickle.dumps(case))])
def test_a_copy_goes_on_alike_and_alone(case, clone):
    before, twin = case.state(), clone(case).train(4)
    assert_same(case.state(), before)
    assert_same(case.train(4).state(), twin.state())


def test_a_stock_scheduler_drives_every_group_across_a_load(case):
    rates = [group["lr"] for group in case.optimizer.param_groups]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scheduler = torch.optim.lr_scheduler.StepLR(case.optimizer, 1, gamma=0.5)
        for _ in range(2):
            case.train(1)
            scheduler.step()
            case.optimizer.load_state_dict(case.optimizer.state_dict())
    assert [group["lr"] for group in case.optimizer.param_groups] == [lr / 4 for lr in rates]
    for group in case.optimizer.param_groups:
        group["lr"] = 0.0
    head = case.model[5].weight.clone()
    assert_same(case.train(1).model[5].weight, head)


def test_one_cycle_takes_a_rate_for_each_group(case):
    peaks = [0.3, 0.02][: len(case.optimizer.param_groups)]
    scheduler = torch.optim.lr_scheduler.OneCycleLR(case.optimizer, peaks, total_steps=10)
    for _ in range(2):
        case.train(1)
        scheduler.step()
    assert [group["lr"] for group in case.optimizer.param_groups] == pytest.approx(peaks)


def scaled_step(case, scaler, spoilt_pass=None):
    case.optimizer.zero_grad()
    for index in passes(case.optimizer):
        scaler.scale(case.loss() * (torch.inf if index == spoilt_pass else 1)).backward()
    scaler.step(case.optimizer)
    scaler.update()


def test_a_gradient_scaler_changes_no_bit(name):
    case, scaler = Case(name), torch.amp.GradScaler("cpu", growth_interval=2)
    for _ in range(8):
        scaled_step(case, scaler)
    assert_same(case.state(), unbroken(name, 8))


def test_a_step_that_the_scaler_skips_leaves_no_probe_behind(name):
    for spoilt in range(OPTIMIZERS[name][0]):
        case, scaler = Case(name, norm=False).train(2), torch.amp.GradScaler("cpu", 1024.0)
        scaled_step(case, scaler, spoilt)
        assert scaler.get_scale() == 512
        scaled_step(case, scaler)
        assert_same(case.state(), unbroken(name, 3, norm=False))


def test_a_non_finite_gradient_in_either_pass_changes_nothing(case):
    before = case.state()
    for spoilt in range(case.passes):
        factors = iter([torch.nan if index == spoilt else 1 for index in range(2)])

        def closure(factors=factors):
            case.optimizer.zero_grad()
            (case.loss() * next(factors)).backward()

        case.optimizer.step(closure)
        assert case.optimizer.last_step.skipped
        assert_same(case.state(), before)


@pytest.mark.parametrize("then", ["a closure that does nothing", "another loop"])
def test_spoilt_passes_leave_the_running_statistics_clean(case, then):
    clean, case.x = case.x, case.x * torch.inf
    case.run_passes()
    assert case.optimizer.last_step.skipped  # What stands if a GradScaler never calls `step`.
    case.x = clean
    if then == "another loop":
        for _ in passes(case.optimizer):
            case.loss().backward()
    case.optimizer.step(lambda: None)
    assert case.model[1].running_mean.isfinite().all()


@pytest.mark.parametrize("spoilt", range(3))
def test_one_spoilt_loop_of_several_skips_their_step(case, spoilt):
    before = case.state()
    case.run_passes([torch.inf if index == spoilt else 1 for index in range(3)])
    case.optimizer.step()
    assert case.optimizer.last_step.skipped
    assert_same(case.state(), before)
    assert_same(case.train(1).state(), unbroken(case.name, 3))


@pytest.mark.parametrize("then", ["a closure", "a loop that clears the model"])
def test_a_new_step_may_follow_spoilt_passes_that_no_step_used(case, then):
    case.run_passes([torch.inf])
    if then == "a closure":
        case.train(1)
    else:
        for _ in passes(case.optimizer):
            case.model.zero_grad()
            case.loss().backward()
        case.optimizer.step()
    assert_same(case.state(), unbroken(case.name, 3))


def test_autocast_round_whole_steps_serves_no_stale_weights(name):
    outer, inner = Case(name), Case(name)
    with torch.autocast("cpu", torch.bfloat16):
        outer.train(6)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        inner.train(6)
    assert_same(outer.state(), inner.state())


def test_micro_batches_equal_one_batch(name):
    whole, parts = Case(name, norm=False), Case(name, norm=False)
    for case in (whole, parts):
        case.model.double()
        case.x = case.x.double()
    for _ in range(5):
        parts.optimizer.zero_grad()
        for _ in passes(parts.optimizer):
            for start in range(0, 16, 4):
                (parts.loss(slice(start, start + 4)) / 4).backward()
        parts.optimizer.step()
    torch.testing.assert_close(parts.model.state_dict(), whole.train(5).model.state_dict())


def test_the_update_uses_the_clipped_gradient(name):
    case = Case(name)
    before = copy.deepcopy(dict(case.model.named_parameters()))
    case.run_passes()
    nn.utils.clip_grad_value_(case.model.parameters(), 0)
    case.optimizer.step()
    torch.testing.assert_close(dict(case.model.named_parameters()), before, rtol=1e-3, atol=0)


@pytest.mark.filterwarnings("ignore:a gradient was computed outside")
def test_frozen_and_unused_parameters_stay_as_they_are(name):
    case = Case(name)
    case.model[5].unused = type(case.model[3])(4, 4)
    case.optimizer = OPTIMIZERS[name][1](case.model)
    case.train(1)
    fixed = [case.model[0].weight, case.model[5].bias]
    watched = [*(p.requires_grad_(False) for p in fixed), case.model[5].unused.weight]
    before, head = copy.deepcopy(watched), case.model[5].weight.clone()
    case.train(12)
    assert_same(watched, before)
    assert not torch.equal(case.model[5].weight, head)


def test_an_error_in_the_last_pass_restores_the_weights(case):
    before, calls = copy.deepcopy(list(case.model.parameters())), iter(range(1, 3))

    def closure():
        case.closure()
        if next(calls) == case.passes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        case.optimizer.step(closure)
    assert_same(list(case.model.parameters()), before)
    for index in passes(case.optimizer):
        case.loss().backward()
        if index + 1 == case.passes:
            break
    assert_same(list(case.model.parameters()), before)


def test_a_step_with_no_gradient_shows_both_forms(case):
    case.optimizer.zero_grad()
    for closure in (None, case.loss):
        with pytest.raises(TrainingError, match=r"no gradient.*step\(closure\).*passes"):
            case.optimizer.step(closure)


def test_a_missing_pass_is_an_error_unless_there_is_no_probe(case):
    case.closure()
    if case.name in ("bold", "bop"):
        case.optimizer.step()
        assert_same(case.state(), unbroken(case.name, 3))
    else:
        with pytest.raises(TrainingError, match=r"missing a pass.*step\(closure\).*passes"):
            case.optimizer.step()


def test_after_the_passes_a_closure_is_called_once_and_probes_nothing(case):
    calls = []
    case.run_passes()
    case.optimizer.step(lambda: calls.append(1))
    assert calls == [1]
    assert_same(case.state(), unbroken(case.name, 3))


def test_a_gradient_from_outside_the_closure_gets_a_warning():
    case = Case("bold-sam").train(2)
    case.loss(slice(8)).backward()
    with pytest.warns(UserWarning, match="outside the closure"):
        case.train(1)


def test_passes_look_through_a_wrapper(case):
    class Wrapper:
        def __init__(self, optimizer):
            self.optimizer = optimizer

    case.optimizer.zero_grad()
    assert len([case.loss().backward() for _ in passes(Wrapper(case.optimizer))]) == case.passes


@pytest.mark.gpu
def test_it_learns_on_cuda(name):
    case = Case(name)
    case.model.cuda()
    case.x, case.y = case.x.cuda(), case.y.cuda()
    first = case.loss().item()
    assert case.train(30).loss().item() < 0.8 * first
