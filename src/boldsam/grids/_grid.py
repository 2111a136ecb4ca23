"""Read a grid's file into groups, each with the settings of its methods."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from boldsam._core.checks import check_name
from boldsam._core.user_code import within
from boldsam.errors import InputError
from boldsam.grids._file import (
    Block,
    Evaluation,
    MethodTable,
    Top,
    recipe_keys,
    require_distinct,
    seeds_in,
)
from boldsam.recipe.files import Settings, read_toml
from boldsam.recipe.presets import METHODS
from boldsam.sources.reading import READING_KEYS

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}
MOST_CELLS = 10_000
# A search may not buy its method more data or more training than the others get.
_FIXED_IN_SEARCH = ("epochs", "train_size", "validation", "holdout", "label_noise", "width")


class Method(NamedTuple):
    name: str
    settings: Settings
    candidates: list[Settings]
    searcher: str  # The method whose search chooses among the candidates.
    epoch_factor: float


class Group(NamedTuple):
    """One data set and one model of a grid, with the methods and seeds to compare on them."""

    data: str
    model: str
    settings: Settings
    seeds: list[int]
    methods: list[Method]
    search: Settings | None  # What differs in a trial. None if there is no search.
    evaluate: Evaluation


class Grid(NamedTuple):
    title: str
    groups: list[Group]


def read_grid(
    source: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    seeds: Sequence[int] | None,
    with_search: bool,
) -> Grid:
    """Read a grid from a TOML file or a shipped grid's name, and apply the caller's changes.

    A shipped grid's name wins over a file of that name.
    """
    path = SHIPPED.get(source.lower()) if isinstance(source, str) else None
    path = path or Path(source).expanduser()
    if not path.exists() and not path.suffix and len(path.parts) < 2:
        check_name("grid or file", str(source), SHIPPED)
    given = read_toml(path, "grid")
    with within("--set"):
        overrides = recipe_keys(overrides)
    with within(source):
        methods = _methods(given.get("methods"))
        top = Top.read(given := given | {"methods": list(methods)})
        groups = list(_groups(top, methods))
        shared = {key: value for key, value in given.items() if key in Block.model_fields}
        for number, more in enumerate(top.more, 1):
            with within(f"[[more]] number {number}"):
                groups += _groups(Block.read(_merged(shared, more)), methods)
        require_distinct("pair", [f"{group.data} and {group.model}" for group in groups])
    if seeds is not None:
        groups = [group._replace(seeds=seeds_in(list(seeds))) for group in groups]
    groups = [_overridden(group, overrides, with_search) for group in groups]
    _refuse_many(sum(len(g.seeds) + len(method.candidates) for g in groups for method in g.methods))
    return Grid(str(path.stem if top.title is None else top.title), groups)


def _overridden(group: Group, overrides: Settings, with_search: bool) -> Group:
    def rest(settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if key not in overrides}

    search = None if group.search is None or not with_search else rest(group.search)
    methods = [
        m._replace(settings=rest(m.settings), candidates=[] if search is None else m.candidates)
        for m in group.methods
    ]
    if clash := overrides.keys() & {key for m in methods for c in m.candidates for key in c}:
        raise InputError(f"--set fixes {min(clash)}, which the search varies: add --no-search")
    return group._replace(settings=group.settings | overrides, methods=methods, search=search)


def _refuse_many(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"the grid has {cells:,} cells, above the limit of {MOST_CELLS:,}: split it"
        )


def _merged(top: dict[str, Any], block: dict[str, Any]) -> dict[str, Any]:
    both = [k for k, v in block.items() if isinstance(v, dict) and isinstance(top.get(k), dict)]
    return top | block | {key: top[key] | block[key] for key in both}


def _groups(block: Block, known: dict[str, Method]) -> Iterator[Group]:
    for name in block.methods:
        check_name("method of this grid", name, known)
    require_distinct("method", block.methods)
    methods = [known[name] for name in block.methods]
    _refuse_many(len(block.data) * len(block.models) * len(methods) * len(block.seeds))
    search = _search(block.search, methods)
    for one, other in product(block.data, block.models):
        (data, own), (model, more) = _entry(one, "data"), _entry(other, "model")
        settings = block.recipe | own | more
        yield Group(data, model, settings, block.seeds, methods, search, block.evaluate)


def _entry(given: Any, key: str) -> tuple[str, Settings]:
    with within(f"the {key} {given!r}"):
        table = dict(given) if isinstance(given, dict) else {key: given}
        name = table.pop("name", table.get(key))
        settings = recipe_keys({key: name} | table, allowed=key)
        if key not in settings:
            raise InputError(f"it needs {key} = ...")
        return str(name), settings


def _search(given: bool | Settings, methods: list[Method]) -> Settings | None:
    sizes = {method.name: len(method.candidates) for method in methods}
    if not (isinstance(given, bool) or any(sizes.values())):
        raise InputError("[search] has nothing to try: give each method candidates = [...]")
    if given is False or not any(sizes.values()):
        return None
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"a fair search gives every method as many candidates, but {counts}")
    return {} if given is True else given


def _methods(given: Any) -> dict[str, Method]:
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        require_distinct("method", given)
        given = {name: {} for name in given}
    if not given or not isinstance(given, dict):
        raise InputError('name the methods: methods = ["bold", "ste"], or a [methods.NAME] each')
    methods: dict[str, Method] = {}
    for name, table in given.items():
        with within(f"the method {name!r}"):
            methods[name] = own = _method(name, MethodTable.read(table), methods)
            if keys := set(own.settings).union(*own.candidates).intersection(READING_KEYS):
                raise InputError(
                    f"{min(keys)} changes the data, which all methods share: put it under [recipe]"
                )
    return methods


def _method(name: str, table: MethodTable, earlier: dict[str, Method]) -> Method:
    given, candidates, factor = table.model_extra or {}, table.candidates, table.epoch_factor
    if table.like is not None:
        check_name("earlier method", table.like, earlier)
        if "candidates" in table.model_fields_set:
            raise InputError(f"it takes the choice of {table.like}'s search: leave out candidates")
        base, own = earlier[table.like], recipe_keys(given, "method")
        rest = [{k: v for k, v in c.items() if k not in own} for c in base.candidates]
        return Method(name, base.settings | own, rest, base.searcher, base.epoch_factor * factor)
    require_distinct("candidate", [sorted(candidate.items()) for candidate in candidates])
    if fixed := [key for candidate in candidates for key in _FIXED_IN_SEARCH if key in candidate]:
        raise InputError(f"a candidate may vary the method's own settings, and not {fixed[0]}")
    named = {} if "posterior" in given and name.lower() not in METHODS else {"method": name}
    return Method(name, recipe_keys(named | given, "method"), candidates, name, factor)
