"""The real Lightning and Accelerate, against a plain loop."""

import copy
import runpy

import pytest
import torch
import torch.nn.functional as F
from optimizer_cases import Case
from support import ROOT, assert_same
from torch.utils.data import DataLoader

from boldsam import create_model
from boldsam.bayes import Bernoulli
from boldsam.errors import TrainingError
from boldsam.optim import BOLDSAM, passes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning")]


@pytest.fixture(autouse=True)
def fresh_accelerator():
    """The trainers are imported late, or merely collecting this file would take seconds."""
    from accelerate.state import AcceleratorState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize("name", ["in_lightning.py", "in_accelerate.py"])
def test_an_example_ends_on_the_bits_of_the_plain_loop(name):
    theirs, plain = example(name), example("accumulate_and_clip.py")
    assert_same(theirs["model"].state_dict(), plain["model"].state_dict())
    assert theirs["accuracy"] > 0.9


def fit(case, **options):
    import lightning

    class Automatic(lightning.LightningModule):
        def __init__(self, case):
            super().__init__()
            self.case, self.model = case, case.model

        def configure_optimizers(self):
            return self.case.optimizer

        def training_step(self, batch):
            return self.case.loss()

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True, **options)
    module = Automatic(case)
    trainer.fit(module, DataLoader(range(4)))
    return module


@pytest.mark.parametrize("name", ["bold-sam", "previous", "sam"])
def test_lightnings_automatic_mode_takes_the_same_steps(name):
    module, plain = fit(Case(name)), Case(name).train(4)
    assert_same(module.case.state(), plain.state())
    assert module.optimizers().last_step == plain.optimizer.last_step


@pytest.mark.parametrize("name", ["bold-sam", "previous", "bernoulli"])
def test_lightnings_own_accumulation_is_refused_before_a_weight_moves(name):
    case = Case(name if name != "bernoulli" else "bold")
    if name == "bernoulli":
        case.optimizer = Bernoulli(case.model, 16).optimizer
    before = copy.deepcopy(list(case.model.parameters()))
    with pytest.raises(TrainingError, match="repeats only the last micro-batch"):
        fit(case, accumulate_grad_batches=2)
    assert_same(list(case.model.parameters()), before)


def test_one_pass_optimizers_keep_lightnings_accumulation():
    plain = Case("bold")
    for _ in range(2):
        plain.optimizer.zero_grad()
        for _ in range(2):
            (plain.loss() / 2).backward()
        plain.optimizer.step()
    assert_same(fit(Case("bold"), accumulate_grad_batches=2).case.state(), plain.state())


def test_accelerates_own_accumulation_probes_each_micro_batch():
    from accelerate import Accelerator

    theirs, plain, halves = Case("bold-sam"), Case("bold-sam"), [slice(8), slice(8, 16)]
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = accelerator.prepare(theirs.model, theirs.optimizer)
    for rows in halves * 3:
        with accelerator.accumulate(model):
            for _ in passes(optimizer):
                accelerator.backward(theirs.loss(rows))
            optimizer.step()
            optimizer.zero_grad()
    for _ in range(3):
        plain.optimizer.zero_grad()
        for rows in halves:
            for _ in passes(plain.optimizer):
                (plain.loss(rows) / 2).backward()
        plain.optimizer.step()
    assert_same(theirs.state(), plain.state())


@pytest.mark.parametrize("name", ["mlp", "resnet-tiny", "vgg-small", "vit"])
def test_a_compiled_model_is_one_graph_that_sees_the_probes_flips(name):
    model = create_model(name, 3, (3, 8, 8), width=32)
    if name == "vit":
        del model.blocks[1:]
    x, y, losses = torch.randn(8, 3, 8, 8), torch.arange(8) % 3, []
    for own in (copy.deepcopy(model), torch.compile(model, backend="aot_eager", fullgraph=True)):
        optimizer = BOLDSAM(own, 50)
        for _ in passes(optimizer):
            losses.append(F.cross_entropy(own(x), y))
            losses[-1].backward()
    assert losses[2].item() == pytest.approx(losses[0].item(), rel=1e-3)
    assert losses[3] != losses[2]
