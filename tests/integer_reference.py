"""The plainest way to compute an integer graph. The engine and the C must give its very bits."""

import numpy as np
from convolution_cases import convolved

from boldsam.engine.format.shapes import value_shapes
from boldsam.engine.plan.stages import MOVES, taken


def signs(is_positive):
    return np.where(is_positive, 1, -1)


def pooled(x, kind, rows, columns):
    def of(window):
        if kind == "max":
            return window.max(axis=(1, 2))
        area = window[0, ..., 0].size if kind == "mean" else 1
        return (window.sum(axis=(1, 2)) + area // 2) // area

    lines = [[of(x[:, slice(*r), slice(*c)]) for c in columns] for r in rows]
    return np.array(lines).transpose(2, 0, 1, 3)


def result_of(node, x, *others):
    settings = node.settings
    own = {r: signs(t) if t.dtype == bool else t.astype(np.int64) for r, t in node.tensors.items()}
    if node.op in MOVES:
        return np.pad(x.reshape(len(x), -1), [(0, 0), (0, 1)])[:, taken(node, x.shape[1:])]
    return {
        "conv": lambda: convolved(x, node).astype(np.int64),
        "affine": lambda: (x * own.get("scale", 1) >> settings["shift"]) + own.get("bias", 0),
        "prelu": lambda: np.where(x >= 0, x, x * own["slope"] >> settings["shift"]),
        "sign": lambda: signs(x >= 0),
        "levels": lambda: sum(signs(x >= side * settings["edge"]) for side in (-1, 0, 1)),
        "threshold": lambda: signs(x * own["direction"] >= own["level"]),
        "clamp": lambda: x.clip(settings["min"], settings["max"]),
        "add": lambda: x + others[0],
        "pool": lambda: pooled(x, **settings),
        "concat": lambda: np.concatenate([x, *others], settings["axis"] + 1),
    }[node.op]()


def whole_values(graph, x):
    """Return every value as int64, for preprocessed floats."""
    shapes = value_shapes(graph)
    whole = np.rint(np.ldexp(np.asarray(x, float), -graph.exponents[0])).clip(-32768, 32767)
    values = [whole.astype(np.int64).reshape(-1, *shapes[0])]
    for node, shape in zip(graph.nodes, shapes[1:], strict=True):
        values.append(result_of(node, *(values[at] for at in node.inputs)).reshape(-1, *shape))
    return values


def outputs_of(graph, x):
    whole = whole_values(graph, x)[-1].reshape(-1, *graph.output_shape)
    return np.ldexp(whole, graph.exponents[1]).astype(np.float32)
