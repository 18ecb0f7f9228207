"""An emission of measurements in our own model format: a list in the header, and named arrays.

A user's `Density` is stored without its functions, since opening a file must never run code. Its
results at a few points are stored instead, which shows whether the same functions are given back.
"""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PyTree

from beliefjax.compute.arrays import NDArray
from beliefjax.errors import InputError
from beliefjax.model.fingerprint import probed_density
from beliefjax.model.measurements.categorical import Categorical
from beliefjax.model.measurements.channels import FAMILIES, Channels
from beliefjax.model.measurements.density import Density
from beliefjax.model.measurements.distribution import Distribution
from beliefjax.model.names import listing


def stored(name: str, emission: Channels) -> tuple[list[dict], dict[str, NDArray]]:
    """The header's entry for each family, and the arrays NAME.INDEX.TABLE."""
    entries: list[dict] = []
    arrays: dict[str, NDArray] = {}
    for k, (part, at) in enumerate(emission.groups()):
        entry: dict[str, Any] = {
            "family": part.FAMILY,
            "channels": emission.names[at],
            "covariates": part.covariates,
            "tables": list(part.tables()),
        }
        if isinstance(part, Categorical):
            entry["levels"] = part.levels
        if isinstance(part, Density):
            entry |= {"actions": part.actions, "states": part.states}
            entry["layout"] = _layout(part.parameters)
            arrays[f"probes.{name}.{k}"] = probed_density(part)
        entries.append(entry)
        arrays |= {f"{name}.{k}.{key}": table for key, table in part.tables().items()}
    return entries, arrays


def _layout(parameters: PyTree) -> PyTree:
    """The pytree with 0 for each leaf, if JSON can hold it; otherwise None."""
    layout = jax.tree.map(lambda _: 0, parameters)
    try:
        copy = json.loads(json.dumps(layout))
    except TypeError:
        return None
    structures = {jax.tree.structure(tree) for tree in (copy, layout)}
    return layout if len(structures) == 1 else None


def restored(
    name: str,
    entries: list[dict],
    arrays: Mapping[str, np.ndarray],
    dtype: DTypeLike,
    densities: Iterator[Density],
) -> dict[str | tuple[str, ...], Distribution]:
    """The families by their channels, unchecked. Each custom one takes the next of `densities`."""
    families: dict[str | tuple[str, ...], Distribution] = {}
    for k, entry in enumerate(entries):
        tables = {key: arrays[f"{name}.{k}.{key}"] for key in entry["tables"]}
        tables = {key: t.astype(dtype) if t.dtype.kind == "f" else t for key, t in tables.items()}
        channels = tuple(entry["channels"])
        if channels in families:
            raise InputError(f"two families of its {name} have the channels {listing(channels)}")
        if entry["family"] == Density.FAMILY:
            families[channels] = _with_functions(entry, tables, next(densities, None))
        elif entry["family"] in FAMILIES:
            labels = {key: entry[key] for key in ("covariates", "levels") if key in entry}
            families[channels] = FAMILIES[entry["family"]](**tables, **labels)
        else:
            raise InputError(f"it has a family {entry['family']!r}, which this beliefjax lacks")
    return families


def _with_functions(entry: dict, tables: dict[str, np.ndarray], given: Density | None) -> Density:
    channels = listing(entry["channels"])
    if given is None:
        raise InputError(
            f"the density of {channels} is Python code, and the file holds only its parameters; "
            "open it in Python, as load_model(path, density=Density(log_density, sample))"
        )
    if given.parameters is None:
        given = given.with_fields(parameters=entry["layout"])
    if list(given.tables()) != list(tables):
        raise InputError(
            f"the density of {channels} has the parameters {listing(list(tables)) or '(none)'}; "
            "give a Density with parameters of that structure, whose values will be replaced"
        )
    return given.with_fields(
        parameters=jax.tree.unflatten(jax.tree.structure(given.parameters), tables.values()),
        covariates=tuple(entry["covariates"]),
        actions=tuple(entry["actions"]),
        states=tuple(entry["states"]),
        _width=len(entry["channels"]),
    )


def warn_of_other_functions(
    name: str, emission: Channels, arrays: Mapping[str, np.ndarray]
) -> None:
    """Say so if a density gives other results than it did when it was saved."""
    for k, (part, at) in enumerate(emission.groups()):
        if isinstance(part, Density) and not np.allclose(
            probed_density(part), arrays[f"probes.{name}.{k}"], rtol=1e-3, atol=1e-3
        ):
            warnings.warn(
                f"the log_density given for {listing(emission.names[at])} has other values than "
                "the one that was saved, so this is another model",
                stacklevel=5,
            )
