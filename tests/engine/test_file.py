"""A packed file opens in every release, and a bad one gets one line."""

import copy
import json
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import FIXTURES, mutations

from boldsam import engine
from boldsam.engine.describing import describe
from boldsam.engine.format.deflating import PHRASES
from boldsam.engine.format.file import checksum, encode, read
from boldsam.engine.format.shapes import _RULES
from boldsam.errors import InputError
from boldsam.migrations.formats import MIGRATIONS
from boldsam.migrations.packed import in_one_stream

V1 = FIXTURES / "packed-v1.safetensors"
V2 = FIXTURES / "packed-narrow-v2.safetensors"
FILE = Path("model.safetensors")


def parts():
    with safe_open(V1, "np") as file:
        header = file.metadata()
    return header, json.loads(header["graph"]), load_file(V1)


def write(header, graph, arrays):
    """With a checksum that fits, so that the graph's own checks are what refuses it."""
    text = json.dumps(graph)
    save_file(arrays, FILE, header | {"graph": text, "sha256": checksum(text, arrays)})


def parts_of_2():
    arrays = load_file(V2)
    return zlib.decompress(arrays["graph"].tobytes()), arrays["values"].tobytes()


def write_2(text, values):
    parts = {"graph": zlib.compress(text), "values": values}
    arrays = {name: np.frombuffer(content, np.uint8) for name, content in parts.items()}
    header = {"format": "boldsam-packed", "version": "2", "sha256": checksum("", arrays)}
    save_file(arrays, FILE, header)


def refusal():
    with pytest.raises(InputError) as caught:
        engine.load(FILE)
    assert "\n" not in str(caught.value) and str(FILE) in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("kernel", engine.kernel_names())
def test_format_1_gives_what_torch_gave_when_it_was_written(kernel):
    model, stored = engine.load(V1, kernel=kernel), json.loads(V1.with_suffix(".json").read_text())
    images = np.array(stored["images"], np.uint8)
    np.testing.assert_allclose(model.probabilities(images), stored["probabilities"], atol=1e-5)
    assert model.classes == ["ant", "bee", "crème"] and model.kernel == kernel


def test_format_2_gives_what_the_file_that_it_was_narrowed_from_gave():
    stored = json.loads(V1.with_suffix(".json").read_text())
    found = engine.load(V2).probabilities(np.array(stored["images"], np.uint8))
    np.testing.assert_allclose(found, stored["probabilities"], atol=0.01)
    assert describe(V2)["format"] == 2 and V2.stat().st_size < V1.stat().st_size / 2


def test_format_1_is_written_again_with_every_value_as_it_was():
    FILE.write_bytes(encode(old := read(V1)))
    new = read(FILE)
    assert new.interface() == old.interface()
    for one, other in zip(old.nodes, new.nodes, strict=True):
        np.testing.assert_equal(vars(one), vars(other))
        assert [t.dtype for t in one.tensors.values()] == [t.dtype for t in other.tensors.values()]


def test_the_dictionary_never_changes_and_shortens_the_graph():
    assert zlib.crc32(PHRASES) == 1917869232
    FILE.write_bytes(encode(read(V2)))
    assert len(load_file(FILE)["graph"]) < len(load_file(V2)["graph"]) - 150


@pytest.mark.parametrize("path", [V2, FIXTURES / "packed-draws-v1.safetensors"])
def test_the_parts_of_a_file_add_up_to_its_values(path):
    FILE.write_bytes(encode(read(path)))
    parts = describe(FILE)["bytes_of"]
    assert sum(parts.values()) == FILE.stat().st_size
    assert parts["header"] == FILE.stat().st_size - len(load_file(FILE)["values"])


def test_values_that_are_too_few_or_too_many_are_refused():
    text, values = parts_of_2()
    write_2(text, values[:-1])
    assert "is missing" in refusal()
    write_2(text, values + b"\0")
    assert "no node uses" in refusal()
    write_2(text.replace(b'"int8"', b'"int7"'), values)
    assert "unknown form" in refusal()


def test_a_small_file_cannot_expand_to_gigabytes():
    write_2(b'{"nodes":[' + b"{}," * 3_000_000 + b"{}]}", b"\0")
    assert "expands past" in refusal()
    step = {"op": "sign", "name": "", "inputs": [1], "settings": {}, "tensors": {}}
    graph = dict.fromkeys(["classes", "preprocessing", "data"])
    graph |= {"input_shape": [1 << 22], "output_shape": [1 << 22], "nodes": [step]}
    write_2(json.dumps(graph).encode(), b"")
    assert read(FILE).input_shape == (1 << 22,)
    for more in ({"nodes": [step] * 100}, {"further_draws": [[step]] * 100}):
        write_2(json.dumps(graph | more).encode(), b"")
        assert "the limit for its size" in refusal()


def test_the_fixtures_hold_every_operation():
    graphs = map(read, (V1, FIXTURES / "v4/photo.safetensors"))
    assert {node.op for graph in graphs for node in graph.nodes} == set(_RULES)


@pytest.mark.parametrize("path", [V1, V2], ids=["1", "2"])
def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in [*range(12), *range(12, len(content), 97), len(content) - 1]:
        FILE.write_bytes(content[:length])
        assert "cut short" in refusal()


@pytest.mark.parametrize("path", [V1, V2], ids=["1", "2"])
def test_a_file_with_any_bit_changed_is_refused(path):
    content, rng = path.read_bytes(), random.Random(0)
    for place in rng.sample(range(len(content)), 400):
        altered = bytearray(content)
        altered[place] ^= 1 << rng.randrange(8)
        FILE.write_bytes(altered)
        refusal()


@pytest.mark.parametrize("part", ["file", "graph", "file 2", "graph 2"])
def test_a_damaged_file_gives_a_result_or_one_line(part):
    """The graph is damaged under a checksum that fits."""
    (header, _, arrays), refused = parts(), 0
    whole = {"file": V1.read_bytes(), "graph": header["graph"].encode()}
    whole |= {"file 2": V2.read_bytes(), "graph 2": parts_of_2()[0]}
    for content in mutations(whole[part], 60):
        FILE.write_bytes(content)
        if part == "graph 2":
            write_2(content, parts_of_2()[1])
        if part == "graph":
            text = content.decode(errors="replace")
            save_file(arrays, FILE, header | {"graph": text, "sha256": checksum(text, arrays)})
        try:
            json.dumps(describe(FILE), allow_nan=False)
            model = engine.load(FILE, threads=1)
            assert len(model(np.ones((2, *model.input_shape), "f"))) == 2
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused > 40


def test_a_foreign_or_newer_file_is_named_as_such():
    assert "does not exist" in refusal()
    FILE.write_text("label,x\n1,2\n")
    assert "no packed model" in refusal()
    FILE.write_bytes((FIXTURES / "run-v1" / "checkpoint.safetensors").read_bytes())
    assert "boldsam export RUN" in refusal()
    header, graph, arrays = parts()
    write(header | {"version": "9"}, graph | {"new": 1}, arrays)
    assert "has format 9" in refusal() and "upgrade" in refusal()


def test_a_migration_reaches_older_files_alone(monkeypatch):
    def migrate(content):
        content["graph"]["classes"] = content["graph"].pop("names")
        content["tensors"] = {name[4:]: array for name, array in content["tensors"].items()}
        return in_one_stream(content)

    header, graph, arrays = parts()
    graph["names"] = graph.pop("classes")
    write(header, graph, {f"old:{name}": array for name, array in arrays.items()})
    assert "damaged" in refusal()
    monkeypatch.setitem(MIGRATIONS, "packed", [migrate])
    assert describe(FILE)["format"] == 1
    FILE.write_bytes(encode(read(FILE)))
    assert describe(FILE)["format"] == 2
    assert engine.load(FILE).classes == graph["names"]


def test_a_graph_past_the_limits_is_refused_before_it_takes_memory():
    header, graph, arrays = parts()
    write(header, graph | {"input_shape": [3, 60_000, 60_000]}, arrays)
    assert "from 1 to 67108864 elements" in refusal()
    clamp = {"op": "clamp", "name": "", "inputs": [0], "tensors": {}}
    write(header, graph | {"nodes": [clamp | {"settings": {"min": 0, "max": 1}}] * 10_001}, arrays)
    assert "from 1 to 10000 nodes" in refusal()


def places(item):
    """Every (container, key) in a JSON document."""
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        yield item, key
        yield from places(item[key])


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**31,
    -(2**63),
    10**400,
    1.5,
    float("nan"),
    "",
    "conv",
    [],
    {},
    [[]],
]


def mutate(graph, arrays, rng):
    if rng.random() < 0.1:
        name = rng.choice([name for name in sorted(arrays) if arrays[name].dtype == np.int32])
        arrays[name].flat[rng.randrange(arrays[name].size)] = rng.choice([-2, -1, 99, 2**31 - 1])
        return
    container, key = rng.choice(list(places(graph)))
    choice = rng.random()
    if choice < 0.1:
        del container[key]
    elif choice < 0.7 and type(container[key]) is int:
        container[key] += rng.choice([-2, -1, 1, 2, 7])
    elif choice < 0.8:
        other, other_key = rng.choice(list(places(graph)))
        container[key] = copy.deepcopy(other[other_key])
    else:
        container[key] = copy.deepcopy(rng.choice(ODD))


@pytest.mark.slow  # Each graph that passes is compiled.
def test_a_mutated_graph_is_refused_or_runs_within_its_buffers():
    rng, ran = random.Random(0), 0
    for _ in range(500):
        header, graph, arrays = parts()
        for _ in range(rng.randint(1, 2)):
            mutate(graph, arrays, rng)
        write(header, graph, arrays)
        try:
            model = engine.load(FILE, threads=1)
        except InputError as error:
            assert "\n" not in str(error) and "is damaged" in str(error)
            continue
        json.dumps(describe(FILE), allow_nan=False)
        model._programs[0].give_back(space := model._programs[0].workspace())
        space.memory[:] = 0xFF
        for slot in space.slots:
            slot[:] = 0
        between = space.memory == 0xFF
        x = np.ones((model._programs[0].chunk, *model.input_shape), "f")
        assert model(x).shape == (len(x), *model.output_shape)
        assert (space.memory[between] == 0xFF).all()
        ran += 1
    assert 20 < ran < 250
