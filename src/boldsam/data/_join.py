"""Joining several sources into one pool of examples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.user_code import within
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, named
from boldsam.examples.rows import Spool, chunks
from boldsam.inputs.kinds import kind_of
from boldsam.sources.labels import require_one_spelling
from boldsam.sources.pool import Pool, pooled, with_test_last
from boldsam.sources.reading import Reading
from boldsam.splits.dealing import strata
from boldsam.splits.families import Relatives


def joined(sources: Sequence[Any], reading: Reading, read: Callable[[Any, Reading], Pool]) -> Pool:
    """Read each source with its own test part, the later ones to fit the first, and join them.

    So adding a source moves no example of the earlier ones to the other side of the split.
    """
    pools = [first := read(sources[0], each := reading._replace(test_groups=()))]
    for source in sources[1:]:
        with within(f"cannot join {source} to {sources[0]}, which holds {_content(first)}"):
            pools.append(_fitted(read(source, kind_of(first).like(first, each)), first, each))
    numbers = np.repeat(np.arange(len(pools)), [len(pool.examples) for pool in pools])
    whole = _concatenated(pools, _names(pools, sources))
    if reading.test_groups:  # This refuses them if a source has a test part of its own.
        return pooled(replace(whole, train_size=0 if whole.is_split_here else 1), reading)
    examples = whole.examples
    is_test = np.concatenate([np.arange(len(p.examples)) >= p.train_size for p in pools])
    is_unused = np.concatenate([np.arange(len(p.examples)) < p.unused for p in pools])
    ties = np.arange(len(examples)) if examples.groups is None else examples.groups
    if reading.copies == "together":
        relatives = Relatives(examples.inputs, strata(examples.labels), examples.groups)
        ties = relatives.families(examples.groups)
    # An example joins its relatives from earlier sources, or neither side if they are on both.
    for number in range(1, len(pools)):
        tested, trained = (
            (numbers == number) & np.isin(ties, ties[(numbers < number) & (side | is_unused)])
            for side in (is_test, ~is_test)
        )
        is_test, is_unused = (is_test | tested) & ~trained, is_unused | (tested & trained)
    if examples.groups is not None:
        names, groups = np.unique(examples.groups, return_inverse=True)
        whole = replace(
            whole, examples=replace(examples, groups=groups), group_names=names.tolist()
        )
    return replace(with_test_last(whole, is_test, is_unused), is_split_here=whole.is_split_here)


def _content(pool: Pool) -> str:
    return kind_of(pool).content(pool)


def _fitted(pool: Pool, first: Pool, reading: Reading) -> Pool:
    """Bring a pool into the first one's form, or refuse it if it holds something else."""
    if (kind := kind_of(pool)) is kind_of(first):
        pool = kind.matched(pool, first)
    if _content(pool) != _content(first) or list(pool.columns or ()) != list(first.columns or ()):
        raise InputError(f"it holds {_content(pool)}")
    if pool.examples.labels.dtype != first.examples.labels.dtype:
        raise InputError("one has classes, and the other measurements: pass --task")
    if reading.group and first.examples.groups is not None and not pool.group_names:
        raise InputError(f"group {reading.group!r} finds no groups in it")
    if len({all(map(str.isdigit, one.classes)) for one in (pool, first)}) > 1 and not (
        {*pool.classes} & {*first.classes}
    ):
        raise InputError("one numbers its classes, and the other names them: give them the same")
    return pool


def _names(pools: list[Pool], sources: Sequence[Any]) -> np.ndarray:
    """Name the examples from the folder on that holds all of the sources."""
    paths = [Path(os.path.abspath(Path(source).expanduser())) for source in sources]
    folders = [(path.parent if path.is_file() else path).parts for path in paths]
    levels = zip(*folders, strict=False)
    shared, names = len([*takewhile(lambda own: len(set(own)) == 1, levels)]), list[str]()
    for pool, parts in zip(pools, folders, strict=True):
        own: Any = named(pool.examples, pool.train_size).names
        names += ("/".join([*parts[shared:], name]) for name in own)
    return np.array(names, object)


def _concatenated(pools: list[Pool], names: np.ndarray) -> Pool:
    """Put the pools end to end, with one numbering of their classes, words and groups."""
    first, labels = pools[0], [pool.examples.labels for pool in pools]
    classes = list(first.classes)
    if first.examples.labels.dtype.kind != "f":
        labels = [_codes(pool.classes, classes)[pool.examples.labels] for pool in pools]
        require_one_spelling(classes, "the joined data")
    words = {name: list(own) for name, own in (first.categories or {}).items()}
    spool = Spool(first.examples.inputs.dtype, first.examples.inputs.shape[1:])
    for pool in pools:
        codes = {name: _codes((pool.categories or {})[name], words[name]) for name in words}
        for rows in map(np.array, chunks(pool.examples.inputs)):
            for name, own in codes.items():
                column = rows[:, list(first.columns or ()).index(name)]
                is_word = ~np.isnan(column)
                column[is_word] = own[column[is_word].astype(int)]
            spool.extend(rows)
    has_groups = any(pool.examples.groups is not None for pool in pools)
    groups = np.concatenate([*map(_group_names, pools, range(len(pools)))]) if has_groups else None
    return replace(
        first,
        examples=Examples(spool.finish(), np.concatenate(labels), groups, names),
        classes=classes,
        categories=words or None,
        is_split_here=all(pool.is_split_here for pool in pools),
    )


def _codes(names: Sequence[str], known: list[str]) -> np.ndarray:
    """Return each name's position in `known`, to which the new ones are added."""
    positions = {name: at for at, name in enumerate(known)}
    codes = [positions.setdefault(name, len(positions)) for name in names]
    known[:] = positions
    return np.array(codes, np.int64)


def _group_names(pool: Pool, number: int) -> np.ndarray:
    """Name each example's group. One that has no name gets one that no other source has."""
    groups = np.arange(len(pool.examples)) if pool.examples.groups is None else pool.examples.groups
    if pool.group_names:
        return np.array(pool.group_names)[groups]
    return np.char.add(f"\t{number} ", groups.astype(str))
