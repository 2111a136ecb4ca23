"""`boldsam check`."""

import shlex
import tempfile
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from boldsam._core.checks import whole
from boldsam.cli._options import JsonFlag, flag
from boldsam.cli._output import print_json, print_table
from boldsam.errors import InputError

_RANDOM_EXAMPLES, _STREAMED_EXAMPLES = 100, 50
# Floats in software take some twenty times as long to emulate.
_EMULATED_EXAMPLES, _SOFT_FLOAT_EXAMPLES, _WITHOUT_AN_FPU = 200, 10, ("cortex-m0", "rv32")
# Rounding floats may tip a sign, and now and then a class. More than this is a fault.
_LEAST_AGREEMENT = 0.99


def check(
    source: Annotated[Path, typer.Argument(metavar="MODEL.c", help="What `boldsam export` wrote.")],
    data: str | None = flag(
        "NAME|PATH",
        "Data to test on, or any inputs that `predict` takes. By default the model's own.",
    ),
    target: str = flag(
        "NAME", "host, or in qemu cortex-m0, cortex-m4, cortex-m55 or rv32.", "host"
    ),
    cflags: str = flag("FLAGS", "More flags for the compiler, such as '-Os -fno-builtin'.", ""),
    examples: int | None = flag(
        "N", "The most inputs to run: all on the host, 200 in qemu, or 10 if floats are emulated."
    ),
    as_json: JsonFlag = False,
) -> None:
    """Compile a C export and compare its answers with the engine's. Exit with 1 if they differ."""
    import numpy as np

    from boldsam.engine.c.check import compared
    from boldsam.engine.c.files import packed_in
    from boldsam.engine.c.stream_check import stream_compared
    from boldsam.engine.c.toolchains import require_tools
    from boldsam.engine.format.file import read

    source, target = source.expanduser(), target.strip().lower()
    require_tools(target)
    try:
        flags = shlex.split(cflags)
    except ValueError as error:
        raise InputError(f"cannot read --cflags {cflags!r}: {str(error).lower()}") from error
    most = whole("--examples", examples, 1) if examples is not None else None
    with tempfile.TemporaryDirectory() as folder:
        (packed := Path(folder, source.name)).write_bytes(packed_in(source))
        try:
            graph = read(packed)
            most = most or _most_examples(graph, target)
            inputs, steps = _recorded(graph, data, most)
            inputs = _inputs(packed, graph, data, most) if inputs is None else inputs
        except InputError as error:
            raise InputError(str(error).replace(str(packed), str(source))) from error
    found = compared(source, graph, inputs, target, flags)
    least = 1 if found["exact"] else _LEAST_AGREEMENT
    is_right = found["agreement"] >= least
    if graph.preprocessing and graph.preprocessing.hop_in(graph.input_shape):
        if steps is None:  # Some examples, end to end.
            steps = np.concatenate(graph.preprocessing.as_given(inputs[:_STREAMED_EXAMPLES]))
        own = stream_compared(source, graph, steps, target, flags)
        is_right &= own["shared_events"] >= least * own["events"]
        is_right &= own.get("shared_answers") == own.get("answers")
        # A model that listens is of use only in its stream, so its RAM is that of the stream.
        ram = {"ram_bytes": own["ram_bytes"]} if graph.events and "ram_bytes" in own else {}
        speed = {key: own[key] for key in ("instructions_per_second",) if key in own}
        found |= {"stream": own, **speed, **ram}
    (print_json if as_json else _print)(found)
    raise typer.Exit(int(not is_right))


def _most_examples(graph: Any, target: str) -> int | None:
    if target in _WITHOUT_AN_FPU and not graph.exponents:
        return _SOFT_FLOAT_EXAMPLES
    return None if target == "host" else _EMULATED_EXAMPLES


def _recorded(graph: Any, data: str | None, most: int | None) -> tuple[Any, Any]:
    """Return some windows and the samples of a recording, if `data` is one that a model listens to.

    The recording is read for as long as `most` windows last.
    """
    import numpy as np

    from boldsam.inputs.sound.recordings import SOUND_FILES, samples_of

    if not (graph.events and SOUND_FILES.matches(path := Path(data or "").expanduser())):
        return None, None
    size, blocks, count = graph.preprocessing.samples, [], 0
    for block in samples_of(path, graph.preprocessing.rate):
        blocks.append(block)
        if (count := count + len(block)) >= size * (most or np.inf):
            break
    samples = np.concatenate([*blocks, np.zeros(max(0, size - count), np.int16)])
    windows = samples[: len(samples) // size * size].reshape(-1, size)[:most]
    return windows[:: -(-len(windows) // _STREAMED_EXAMPLES)], samples


def _inputs(packed: Path, graph: Any, data: str | None, most: int | None) -> Any:
    import numpy as np

    from boldsam.inputs.arrays.floats import unless_wrong
    from boldsam.inputs.kinds import NO_PREPROCESSING

    own, shape = graph.preprocessing, graph.input_shape
    if own is None and data is None:
        return np.random.default_rng(0).normal(size=(_RANDOM_EXAMPLES, *shape))[:most]
    path = Path(data or "").expanduser()
    is_labelled = path.suffix.lower() in (".npz", ".gz") or any(p.is_dir() for p in path.glob("*"))
    if own and (data is None or not path.exists() or is_labelled or any(path.glob("*test*.csv"))):
        from boldsam.evaluation import packed_subject
        from boldsam.splits.dealing import strata, stratified_rows

        test = packed_subject(packed, data, None).test
        return test.inputs[np.sort(stratified_rows(strata(test.labels))[:most])]
    found = (own or NO_PREPROCESSING).read_all([path], shape)
    if not (inputs := list(unless_wrong(islice(found, most)))):
        raise InputError(f"{path} holds no inputs")
    return np.array(inputs)


def _print_stream(own: dict[str, Any]) -> None:
    length = f" of {own['seconds']:,.0f} s" if "seconds" in own else ""
    parts = ["{shared_events:,} of {events:,} events agree"]
    if not own["events"]:
        parts = ["neither the C nor the engine has an event, so none was compared"]
    if "answers" in own:
        parts.append("{shared_answers:,} of {answers:,} answers are the same to the bit")
    print(f"In a stream{length}: {'; '.join(parts).format_map(own)}")
    if "ram_bytes" in own:
        work = "{instructions_per_second:,} instructions a second of sound"
        work = work if "seconds" in own else "{instructions_per_step:,} instructions a row"
        ram = "{ram_bytes:,} bytes of RAM, of which {stream_bytes:,} are its struct"
        print(f"The stream takes {work}, and {ram}.".format_map(own))


def _print(found: dict[str, Any]) -> None:
    agreed = round(found["agreement"] * found["examples"])
    print(
        f"{found['file']} on {found['target']}: the engine's answer for {agreed:,} of "
        f"{found['examples']:,} inputs{', to the bit' * found['exact']}"
    )
    if stream := found.get("stream"):
        _print_stream(stream)
    if "instructions" in found:
        print(
            "{instructions:,} instructions an input, and {most_instructions:,} at most. These are "
            "not cycles.\nFlash: {flash_bytes:,} bytes, of which {code_bytes:,} are code and "
            "{data_bytes:,} are data. RAM: {ram_bytes:,} bytes, of which {arena_bytes:,} are "
            "the arena.\n".format(**found)
        )
        rows = [[f"{layer['instructions']:,}", layer["name"]] for layer in found["layers"]]
        print_table(["Instructions", "Layer"], rows)
