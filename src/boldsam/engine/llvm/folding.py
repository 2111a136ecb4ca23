"""Moves work out of the steps of an integer plan, into weights that have bits to spare for it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from boldsam.engine.format.bounds import STORED_BITS
from boldsam.engine.format.graph import as_floats
from boldsam.engine.plan.stages import Buffer, Job, Plan, Step, is_depthwise

_UNUSED = Step("unused")


def fold_depthwise_steps(plan: Plan) -> None:
    """Let each depthwise filter apply its own scale and add its own input, where that is exact.

    The kernels hold weights in 16 bits, so a weight can be multiplied by the scale beforehand. The
    input is added through the centre tap, and then needs no second copy without padding.
    """
    values = {
        step.operands[0]: (at, step.inputs)
        for at, job in enumerate(plan.stages)
        for step in job.steps
        if step.op == "store"
    }
    for job in filter(is_depthwise, plan.stages):
        if (addend := _addend(job)) and values.get(addend, 0) == values.get(job.inputs[0]):
            _fold(job)
    read = {own for job in plan.stages for own in (*job.inputs, *job.buffers("load"))}
    for job in plan.stages:
        for at, step in enumerate(job.steps):
            if step.op == "store" and step.operands[0] not in (*read, plan.output):
                job.steps[at] = _UNUSED


def _addend(job: Job) -> Buffer | None:
    """Return the buffer that a stage adds to its scaled result, if nothing else needs those two."""
    uses = Counter(value for step in job.steps for value in step.inputs)
    if [step.op for step in job.steps[:3]] != ["affine", "load", "add"]:
        return None
    is_alone = uses[0] == uses[1] == uses[2] == 1 and sorted(job.steps[2].inputs) == [1, 2]
    return job.buffers("load")[0] if is_alone and "scale" in job.steps[0].settings else None


def _fold(job: Job) -> None:
    affine, _, add = job.steps[:3]
    *others, scale = affine.operands
    assert not isinstance(scale, Buffer)
    settings, shift = job.node.settings, affine.settings[-1]
    weight = (
        as_floats(job.node.tensors["weight"]).astype(np.int64) * scale.values[:, None, None, None]
    )
    centre, off_tap = np.divmod(settings["padding"][:2], settings["dilation"])
    if off_tap.any() or (centre >= weight.shape[1:3]).any() or tuple(settings["stride"]) != (1, 1):
        return
    weight[:, centre[0], centre[1]] += 1 << shift
    sizes = np.abs(weight)
    if sizes.max() < 1 << STORED_BITS - 1 and sizes.sum(axis=(1, 2, 3)).max() < 1 << STORED_BITS:
        job.node, job.bits = replace(job.node, tensors={"weight": weight}), 2 * STORED_BITS
        rest = Step("affine", (0,), (*affine.settings[:-2], shift), tuple(others), add.bits)
        job.steps[:3] = _UNUSED, _UNUSED, rest
