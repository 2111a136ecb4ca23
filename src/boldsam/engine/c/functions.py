"""Writes each stage as a C function that computes one row of the stage's result."""

import re
from collections import defaultdict

from boldsam._core import c_text
from boldsam.engine.c.body import block
from boldsam.engine.c.float_steps import FloatBody
from boldsam.engine.c.integer_steps import IntegerBody
from boldsam.engine.c.stage import POINTER_BYTES, Stage, in_flash

_NAME = re.compile(r"\w+")


def functions_of(stages: list[Stage]) -> list[str]:
    """Return each stage's C function. Call this once, after the sources have been added.

    Stages whose code differs only in its constants share one copy, which saves flash.
    """
    alike = defaultdict[tuple[str, ...], dict[Stage, list[str]]](dict)
    found = {}
    for stage in stages:
        body = (IntegerBody if stage.is_integer else FloatBody)(stage).text()
        found[stage] = _function(stage, body)
        symbols = [name for name in dict.fromkeys(_NAME.findall(body)) if name in stage.symbols]
        pattern = _replaced(body, {name: f"part{at}" for at, name in enumerate(symbols)})
        alike[pattern, *(stage.symbols[name] for name in symbols)][stage] = symbols
    for (pattern, *kinds), users in alike.items():
        if len(users) > 1 and kinds:
            found |= _sharing(pattern, kinds, users)
    return list(found.values())


def _replaced(text: str, names: dict[str, str]) -> str:
    return _NAME.sub(lambda name: names.get(name[0], name[0]), text)


def _function(stage: Stage, body: str) -> str:
    shape = " x ".join(map(str, stage.job.shape))
    title = f"/* {c_text.in_comment(stage.job.node.name) or 'A layer'}: {shape} */\n"
    function = block(f"static void stage{stage.index}(BS_STAGE_ARGUMENTS)", [body])
    return title + _replaced(function, stage.numbers)


def _bytes_of(kind: str) -> int:
    return 1 if kind == "uint8_t " else POINTER_BYTES


def _sharing(pattern: str, kinds: list[str], users: dict[Stage, list[str]]) -> dict[Stage, str]:
    """Return functions that call one copy of `pattern`, each with a struct of its own symbols.

    `kinds` are the C types of the pattern's parts. A number that all have alike stays a literal.
    """
    first = next(iter(users))
    own = {stage: [stage.numbers.get(name, name) for name in users[stage]] for stage in users}
    are_alike = [len(set(parts)) == 1 for parts in zip(*own.values(), strict=True)]
    literals = {f"part{at}": own[first][at] for at, is_alike in enumerate(are_alike) if is_alike}
    parts = [at for at, is_alike in enumerate(are_alike) if not is_alike]
    parts.sort(key=lambda at: -_bytes_of(kinds[at]))  # The struct then has no gaps.
    struct, shared = f"layer{first.index}", f"alike{first.index}"
    lines = [f"{kinds[at]}part{at} = layer->part{at};" for at in parts]
    head = f"BS_KERNEL void {shared}(BS_STAGE_ARGUMENTS, const {struct} *layer)"
    text = block("typedef struct", [f"{kinds[at]}part{at};" for at in parts]) + f" {struct};\n\n"
    text += block(head, [*lines, _replaced(pattern, literals)]) + "\n\n"
    found = {}
    for stage in users:
        body = f"static const {struct} own = {c_text.braced([own[stage][at] for at in parts])};\n"
        body += f"{shared}(input, outputs, arena, scratch, kept, y, &own);"
        stage.flash += in_flash(sum(map(_bytes_of, kinds)))
        found[stage] = text * (stage is first) + _function(stage, body)
    return found
