"""Writes the steps that a stage takes each of its results through, in whole numbers."""

import math

import numpy as np

from boldsam.engine.c.body import MOVED_EDGE, Body, buffer_of
from boldsam.engine.c.stage import Stage
from boldsam.engine.format.bounds import STORED_BITS, SUM_BITS, Bounds
from boldsam.engine.format.storage import form_of, low_zeros
from boldsam.engine.plan.stages import Constant, Step

_UNROLLED = 4
_SHORT = tuple(map(int, Bounds.of_bits(STORED_BITS)))
_WORK = {"prelu": "rectify", "clamp": "saturate", "threshold": "threshold", "low": "level"}
_ROOMY = SUM_BITS - 3  # Sums of a few numbers with so many bits cannot overflow.


class IntegerBody(Body):
    """A stage's statements in int32. Whatever is the same for a channel's pixels is done once.

    The constants of each width lie in one table of [channel][constant], which takes one register.
    """

    kind = "int32_t"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._tables: dict[str, list[np.ndarray]] = {}
        width = stage.job.shape[1]
        if not width % (count := stage.tile if stage.call else width):
            self._unrolled = count if count <= 2 * _UNROLLED else math.gcd(count, _UNROLLED)
        for at, step in list(self._steps.items()):
            if step.op == "store" and buffer_of(step).kind == "levels":
                self._fold_bias(at, step)
        readers = self._readers(0)
        self._takes_excess = len(readers) == 1 and self._is_one_line(readers[0])
        if stage.excess and not self._takes_excess:
            stage.value = f"(int32_t){stage.value} - {stage.excess}"

    def _readers(self, slot: int) -> list[Step]:
        return [step for step in self._steps.values() if slot in step.inputs]

    def _bits(self, slot: int) -> int:
        return self._stage.job.steps[slot - 1].bits if slot else self._stage.job.bits

    def _fold_bias(self, at: int, store: Step) -> None:
        """Let a store of levels add the bias before it, if nothing else needs the sum."""
        (slot,) = store.inputs
        maker = self._steps.get(slot, Step("source"))
        is_bias = (maker.op, maker.settings) == ("affine", ("bias", 0))
        folded = store._replace(inputs=maker.inputs, operands=store.operands + maker.operands)
        is_alone = is_bias and len(self._readers(slot)) == 1
        if is_alone and self._has_plain_edge(store) and self._has_plain_edge(folded):
            self._steps[at] = folded
            del self._steps[slot]

    def _has_plain_edge(self, store: Step) -> bool:
        """Say whether a shift finds the levels that a step stores."""
        edge = _edge_of(store)
        is_small = max(edge.bit_length(), self._bits(store.inputs[0])) <= _ROOMY
        return is_small and edge > 1 and edge.bit_count() == 1

    def _is_one_line(self, step: Step) -> bool:
        """Say whether a step has a scale, and a bias that it can add before it shifts."""
        has_both = step.op == "affine" and step.settings[:-1] == ("bias", "scale")
        return has_both and step.bits + step.settings[-1] <= SUM_BITS

    def _take_steps(self) -> None:
        super()._take_steps()
        for form, columns in self._tables.items():
            table = self._stage.array("terms", np.stack(columns, axis=1).astype(form))
            self._each_channel.insert(0, f"const {form}_t *{form}s = {table} + c * {len(columns)};")

    def _spend_on_loops(self) -> None:
        stage = self._stage
        stage.spend(stage.passes, channel=1)
        if self._unrolled < (stage.tile if stage.call else stage.job.shape[1]):
            self._spend(loop=1 / self._unrolled)
        self._spend(value=1)

    def _term(self, values: np.ndarray, shift: int = 0) -> str:
        """Store each channel's value in few bytes, and return channel c's in C, shifted left."""
        zeros = low_zeros(values)
        if (form := form_of(values >> zeros)) == form_of(values):
            zeros = 0
        columns = self._tables.setdefault(form, [])
        columns.append(values >> zeros)
        self._stage.spend(self._stage.passes, term=1)
        if zeros + shift >= SUM_BITS:  # Nothing is left of it in 32 bits.
            return f"0 * {form}s[{len(columns) - 1}]"
        return f"bs_raised({form}s[{len(columns) - 1}], {self._shift(zeros + shift)})"

    def _shift(self, bits: int) -> str:
        return self._stage.number(str(bits), "uint8_t")

    def _computed(self, at: int, step: Step) -> str:
        x, *others = (f"v{slot}" for slot in step.inputs)
        self._spend(**{"scale" if "scale" in step.settings else _WORK.get(step.op, "sum"): 1})
        match step.op:
            case "affine":
                return self._affine(x, step)
            case "prelu":
                slope = self._for_channel(self._term(_operands(step)[0]))
                return f"{x} < 0 ? {x} * {slope} >> {self._shift(step.settings[-1])} : {x}"
            case "threshold":
                return self._threshold(x, *_operands(step))
            case "clamp":
                return _clamped(x, *step.settings)
            case "add":
                return f"{x} + {others[0]}"
            case "join":
                return f"2 * {x} + {others[0]}"
            case "low":
                return f"{x} >= ({x} >= 0 ? {step.settings[0]} : -{step.settings[0]}) ? 1 : -1"
        return f"{x} >= 0 ? 1 : -1"

    def _affine(self, x: str, step: Step) -> str:
        *roles, shift = step.settings
        own = dict(zip(roles, _operands(step), strict=True))
        scale = self._for_channel(self._term(own["scale"])) if "scale" in own else ""
        if self._is_one_line(step):
            bias = f"(uint32_t){self._term(own['bias'], shift)}"
            if step.inputs == (0,) and self._takes_excess and self._stage.excess:
                bias += f" - (uint32_t){scale} * {self._stage.excess}u"
            line = f"bs_line({x}, {scale}, {self._for_channel(bias, 'uint32_t')})"
            return f"{line} >> {self._shift(shift)}"
        shifted = f"{x} * {scale}" if scale else x
        if shift or scale:
            shifted = f"({shifted} >> {self._shift(shift)})"
        return shifted + (
            f" + {self._for_channel(self._term(own['bias']))}" if "bias" in own else ""
        )

    def _threshold(self, x: str, direction: np.ndarray, level: np.ndarray) -> str:
        """Compare ~x with level − 1 where the direction is −1, since −x may overflow."""
        level = np.where(direction, level, np.maximum(level, 1 - (1 << SUM_BITS - 1)))
        flip = self._for_channel(self._term(direction.astype(np.int32) - 1))
        return f"({x} ^ {flip}) >= {self._for_channel(f'{self._term(level)} + {flip}')} ? 1 : -1"

    def _packed(self, step: Step, held: str) -> str:
        x, edge = f"v{step.inputs[0]}", _edge_of(step)
        if buffer_of(step).kind == "signs":
            self._spend(sign=1)
            return f"{held} * 2 + ((uint32_t){x} >> 31)"
        self._spend(level=1)
        if bias := _operands(step):
            top = self._for_channel(f"{2 * edge - 1} - {self._term(bias[0])}")
        elif self._has_plain_edge(step):
            top = str(2 * edge - 1)
        else:
            return f"{held} * 4u + ({x} < {edge}) + ({x} < 0) + ({x} < -{edge})"
        code = f"code{len(self._lines)}"
        self._lines += [
            f"int32_t {code};",
            f"BS_CODE({code}, {top} - {x}, {edge.bit_length() - 1});",
        ]
        return f"{held} * 4u + (uint32_t){code}"


def _operands(step: Step) -> list[np.ndarray]:
    return [own.values for own in step.operands if isinstance(own, Constant)]


def _edge_of(store: Step) -> int:
    return store.settings[0] if store.settings else MOVED_EDGE


def _clamped(x: str, high: int | None, low: int | None) -> str:
    if (low, high) == _SHORT:
        return f"bs_short({x})"
    if low is not None and high is not None:
        low = min(low, high)
    limits = [
        (side, limit) for side, limit in zip("><", (high, low), strict=True) if limit is not None
    ]
    return "".join(f"{x} {side} {limit} ? {limit} : " for side, limit in limits) + x
