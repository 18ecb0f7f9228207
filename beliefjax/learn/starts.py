"""Where to climb from: varied random tables, and variations on the best found so far."""

from collections.abc import Iterable
from itertools import chain, islice, repeat

import numpy as np

from beliefjax.learn.tables import AXES, Tables

_BLUR = 0.01


def _rows(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


def _fresh(family: Tables, rng: np.random.Generator, owned: np.ndarray | None) -> np.ndarray:
    """States may be sticky, may own some outcomes, and may look alike under all actions."""
    (actions, states, outcomes), shapes = family.sizes, dict(family.shapes)
    stay = rng.choice([0, 0.5, 0.9, 0.9]) * (rng.random((actions, 1, 1)) < 0.9)
    moves = (1 - stay) * _rows(rng.exponential(size=(actions, states, states))) + stay * np.eye(
        states
    )
    shared = 1 if rng.random() < 0.6 else actions
    emits = rng.exponential(size=(shared, states, outcomes))
    if rng.random() < 0.6:
        pairs = np.arange(max(states, outcomes))
        for table in emits:
            table *= 0.1
            table[rng.permutation(pairs) % states, rng.permutation(pairs) % outcomes] += 1
    if owned is not None:
        moves = (moves + np.eye(states)) / 2
        emits = (owned + 0.01 / owned.shape[1]).repeat(outcomes // owned.shape[1], axis=1)
    emits = np.broadcast_to(_rows(emits), (actions, states, outcomes))
    tables = {name: 0.5 + rng.exponential(size=shape) for name, shape in shapes.items()}
    if "kernel" in shapes:
        tables["kernel"] = moves[..., None] * emits[:, None]
        emits = emits.reshape(actions, states, shapes["kernel"][3], -1).sum(axis=3)
    tables |= {"transition": moves, "emission": emits, "initial_emission": emits.mean(axis=0)}
    return family.joined(tables)


def fresh_points(
    family: Tables, count: int, rng: np.random.Generator, owned: Iterable[np.ndarray] = ()
) -> np.ndarray:
    """[count, entry]. In the first few, the states own these observations."""
    given = islice(chain(owned, repeat(None)), count)
    return family.normalised(np.stack([_fresh(family, rng, table) for table in given]))


def _merge_and_split(family: Tables, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fold one state into another, and use its place to split a third in two."""
    states, tables = family.sizes[1], family.split(point.copy())
    (freed, heir), split = rng.permutation(states)[:2], rng.integers(states - 1)
    split += split >= freed
    seen = dict(family.shapes).get("kernel", (0, 0, 0, family.sizes[2]))[3]
    # The twins differ in what they emit, or else in when they occur.
    lean = rng.beta(0.3, 0.3, seen).clip(0.02, 0.98) if rng.random() < 0.7 else np.full(seen, 0.5)
    for name, table in tables.items():
        axes = "".join(AXES[name])
        if "t" in axes:
            arriving = np.moveaxis(table, axes.index("t"), 0)
            arriving[heir] += arriving[freed]
            share = rng.uniform(0.05, 0.95, arriving.shape[1:3])
            share = share.reshape(share.shape + (1,) * (arriving.ndim - 1 - share.ndim))
            arriving[freed], arriving[split] = (
                share * arriving[split],
                (1 - share) * arriving[split],
            )
        if "s" in axes:
            rows = np.moveaxis(table, axes.index("s"), 0)
            rows[heir], rows[freed] = (rows[heir] + rows[freed]) / 2, rows[split]
            rows[freed] *= rng.uniform(0.3, 1, rows.shape[1:])
        if "s" in axes and "t" in axes and rng.random() < 0.8:
            table[:, freed, split] *= 0.05
            table[:, split, freed] *= 0.05
        if "o" in axes:
            emitting = np.moveaxis(
                table, (axes.index("t" if "t" in axes else "s"), axes.index("o")), (0, -1)
            )
            emitting[freed] *= 2 * lean
            emitting[split] *= 2 * (1 - lean)
    return family.joined(tables)


def _redrawn(family: Tables, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one action's tables again, or pull everything toward a fresh start."""
    (actions, _, _), other = family.sizes, fresh_points(family, 1, rng)[0]
    if actions == 1 or rng.random() < 0.4:
        return point + (other - point) * rng.uniform(0.1, 0.7)
    tables, action = family.split(point.copy()), rng.integers(actions)
    for name, table in family.split(other).items():
        if AXES[name][0] == "as":
            tables[name][action] = table[action]
    return family.joined(tables)


def variation(family: Tables, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A point beyond the reach of climbing from this one, which keeps most of what it found."""
    change = _merge_and_split if family.sizes[1] > 1 and rng.random() < 0.75 else _redrawn
    even = family.normalised(np.ones_like(point))
    return family.normalised(family.normalised(change(family, point, rng)) + _BLUR * even)
