"""Reading a grid's TOML file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from boldsam._core.checks import check_name, positive, whole
from boldsam._core.user_code import within
from boldsam.data.internal import READING_KEYS
from boldsam.errors import InputError
from boldsam.recipe import Recipe
from boldsam.recipe.internal import Settings, parse_settings, read_toml
from boldsam.recipe.keys import KEYS
from boldsam.recipe.presets import METHODS

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}
MOST_CELLS = 10_000
_MOST_EPOCH_FACTOR = 1000

_BLOCK_KEYS = ("data", "models", "seeds", "methods", "recipe", "search", "evaluate")
_EVALUATION = {"corruptions": True, "bit_flips": True, "sharpness": True, "examples": None}
# A search may not buy its method more data or more training than the others get.
_FIXED_IN_SEARCH = ("epochs", "train_size", "validation", "holdout", "label_noise", "width")
_OWN_PLACES = {
    "seed": "list the seeds in seeds = [...]",
    "data": "list it in data = [...]",
    "model": "list it in models = [...]",
    "method": "each [methods.NAME] has its own",
    "device": "pass --device",
    **dict.fromkeys(("out", "resume", "overwrite"), "each cell gets a folder, and resumes there"),
}


@dataclass(frozen=True)
class Method:
    name: str
    settings: Settings
    candidates: tuple[Settings, ...] = ()
    searcher: str = ""  # The method whose search chooses among the candidates.
    epoch_factor: float = 1


class Group(NamedTuple):
    """One data set and one model: a panel of each figure."""

    data: str
    model: str
    settings: Settings
    seeds: list[int]
    methods: list[Method]
    search: Settings | None  # What differs in a trial. None if there is no search.
    evaluate: dict[str, Any]


class Grid(NamedTuple):
    title: str
    groups: list[Group]


def read_grid(
    source: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    seeds: Sequence[int] | None,
    with_search: bool,
) -> Grid:
    """A shipped grid's name wins over a file of that name."""
    path = SHIPPED.get(source.lower()) if isinstance(source, str) else None
    path = path or Path(source).expanduser()
    if not path.exists() and not path.suffix and len(path.parts) < 2:
        check_name("grid or file", str(source), SHIPPED)
    top = read_toml(path, "grid")
    with within("--set"):
        overrides = _recipe(overrides)
    with within(str(source)):
        _only(top, ("title", "more", *_BLOCK_KEYS))
        methods = _methods(top.get("methods"))
        groups = list(_groups(top | {"methods": list(methods)}, methods))
        for number, block in enumerate(_listed(top, "more", required=False), 1):
            with within(f"[[more]] number {number}"):
                _only(block := _table(block, "more"), _BLOCK_KEYS)
                groups += _groups(_merged(top | {"methods": list(methods)}, block), methods)
        _require_distinct("pair", [f"{group.data} and {group.model}" for group in groups])
    if seeds is not None:
        groups = [group._replace(seeds=_seeds({"seeds": list(seeds)})) for group in groups]
    groups = [_overridden(group, overrides, with_search) for group in groups]
    size = sum(len(g.seeds) + len(method.candidates) for g in groups for method in g.methods)
    _refuse_many(size)
    return Grid(str(top.get("title", path.stem)), groups)


def _overridden(group: Group, overrides: Settings, with_search: bool) -> Group:
    def rest(settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if key not in overrides}

    search = None if group.search is None or not with_search else rest(group.search)
    methods = [
        replace(m, settings=rest(m.settings), candidates=() if search is None else m.candidates)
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


def _groups(block: dict[str, Any], known: dict[str, Method]) -> Iterator[Group]:
    names = _listed(block, "methods")
    for name in names:
        check_name("method of this grid", name, known)
    _require_distinct("method", names)
    methods, seeds = [known[name] for name in names], _seeds(block)
    data, models = (_listed(block, key) for key in ("data", "models"))
    _refuse_many(len(data) * len(models) * len(methods) * len(seeds))
    with within("[recipe]"):
        recipe = _recipe(_table(block.get("recipe", {}), "recipe"))
    search = _search(block.get("search", True), methods)
    with within("[evaluate]"):
        evaluate = _evaluation(_table(block.get("evaluate", {}), "evaluate"))
    for one, other in product(data, models):
        (data_name, own), (model_name, more) = _entry(one, "data"), _entry(other, "model")
        yield Group(data_name, model_name, recipe | own | more, seeds, methods, search, evaluate)


def _entry(given: Any, key: str) -> tuple[str, Settings]:
    with within(f"the {key} {given!r}"):
        table = dict(given) if isinstance(given, dict) else {key: given}
        name = table.pop("name", table.get(key))
        settings = _recipe({key: name} | table, allowed=key)
        if key not in settings:
            raise InputError(f"it needs {key} = ...")
        return str(name), settings


def _seeds(block: dict[str, Any]) -> list[int]:
    if isinstance(block.get("seeds"), int):
        raise InputError("seeds must list each seed, such as seeds = [0, 1, 2]")
    seeds = [Recipe(seed=seed).seed for seed in _listed({"seeds": [0]} | block, "seeds")]
    _require_distinct("seed", seeds)
    return seeds


def _search(given: Any, methods: list[Method]) -> Settings | None:
    sizes = {method.name: len(method.candidates) for method in methods}
    if not (isinstance(given, bool) or any(sizes.values())):
        raise InputError("[search] has nothing to try: give each method candidates = [...]")
    if given is False or not any(sizes.values()):
        return None
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"a fair search gives every method as many candidates, but {counts}")
    with within("[search]"):
        return {} if given is True else _recipe(_table(given, "search"))


def _evaluation(given: dict[str, Any]) -> dict[str, Any]:
    _only(given, tuple(_EVALUATION))
    for key, value in given.items():
        if key == "examples":
            whole(key, value, 1)
        elif value == "" or not isinstance(value, bool | str if key == "corruptions" else bool):
            raise InputError(f"{key} must be true or false, not {value!r}")
    return _EVALUATION | given


def _methods(given: Any) -> dict[str, Method]:
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        _require_distinct("method", given)
        given = {name: {} for name in given}
    if not given or not isinstance(given, dict):
        raise InputError('name the methods: methods = ["bold", "ste"], or a [methods.NAME] each')
    methods: dict[str, Method] = {}
    for name, table in given.items():
        with within(f"the method {name!r}"):
            methods[name] = own = _method(name, dict(_table(table, "it")), methods)
            if keys := set(own.settings).union(*own.candidates).intersection(READING_KEYS):
                raise InputError(
                    f"{min(keys)} changes the data, which all methods share: put it under [recipe]"
                )
    return methods


def _method(name: str, table: dict[str, Any], earlier: dict[str, Method]) -> Method:
    factor = positive("epoch_factor", table.pop("epoch_factor", 1))
    if factor > _MOST_EPOCH_FACTOR:
        raise InputError(f"epoch_factor must be at most {_MOST_EPOCH_FACTOR:,}, not {factor:g}")
    if "like" in table:
        check_name("earlier method", like := table.pop("like"), earlier)
        if "candidates" in table:
            raise InputError(f"it takes the choice of {like}'s search: leave out candidates")
        base, own = earlier[like], _recipe(table, "method")
        rest = tuple({k: v for k, v in c.items() if k not in own} for c in base.candidates)
        return Method(name, base.settings | own, rest, base.searcher, base.epoch_factor * factor)
    listed = _listed(table, "candidates", required=False)
    candidates = tuple(_recipe(_table(candidate, "a candidate")) for candidate in listed)
    _require_distinct("candidate", [sorted(candidate.items()) for candidate in candidates])
    if fixed := [key for candidate in candidates for key in _FIXED_IN_SEARCH if key in candidate]:
        raise InputError(f"a candidate may vary the method's own settings, and not {fixed[0]}")
    table.pop("candidates", None)
    named = {} if "posterior" in table and name.lower() not in METHODS else {"method": name}
    return Method(name, _recipe(named | table, "method"), candidates, name, factor)


def _recipe(given: Mapping[str, Any], allowed: str = "") -> Settings:
    settings = parse_settings(given)
    if key := next((key for key in settings if key in _OWN_PLACES and key != allowed), None):
        raise InputError(f"{key} does not go here: {_OWN_PLACES[key]}")
    return settings


def _table(given: Any, name: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(f"{name} must be a table of key = value, not {given!r}")
    return given


def _listed(table: dict[str, Any], key: str, required: bool = True) -> list[Any]:
    given = table.get(key, [])
    values = given if isinstance(given, list) else [given]
    if required and not values:
        raise InputError(f"{key} = [...] must list at least one, above the first [section]")
    return values


def _only(table: dict[str, Any], keys: Sequence[str]) -> None:
    for key in table:
        if key in KEYS and key not in keys and key not in ("seed", "model", "method"):
            raise InputError(f"{key} is a recipe's key: put it under [recipe]")
        check_name("key", key, keys)


def _require_distinct(kind: str, values: Sequence[Any]) -> None:
    seen: set[str] = set()
    for value in map(repr, values):
        if value in seen:
            raise InputError(f"the {kind} {value} comes twice: keep one, or give each a name")
        seen.add(value)
