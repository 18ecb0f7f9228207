"""A fitted model's tables, with a row for each entry."""

from itertools import product

import numpy as np
import pyarrow as pa

from beliefjax.errors import InputError
from beliefjax.learn.fitted import Fitted, labels
from beliefjax.learn.tables import AXES, Tables
from beliefjax.learn.uncertainty import Uncertainty
from beliefjax.model.kernels import FactoredKernel
from beliefjax.model.pomdp import POMDP


def tables_of(fitted: Fitted) -> dict[str, np.ndarray]:
    """The parameters, and the rewards where they were regressed."""
    if not isinstance(fitted._objective.family, Tables):
        raise InputError("this fit's parameters are your own pytree, and have no table")
    model = fitted.model
    paid = isinstance(model.kernel, FactoredKernel) and np.any(model.reward)
    return fitted.parameters | ({"reward": np.asarray(model.reward, float)} if paid else {})


def row_labels(model: POMDP, name: str) -> tuple[list[str], list[str]]:
    """The labels of a table's rows, and of the entries in each."""
    axes, given = labels(model, name), len(AXES.get(name, "as")[0])
    rows, within = ([", ".join(p) for p in product(*part)] for part in (axes[:given], axes[given:]))
    return rows, within


def entries_of(fitted: Fitted, errors: Uncertainty | None = None) -> pa.Table:
    """The columns table, given, entry and estimate; and with `errors`, three more."""
    parts = []
    for name, table in tables_of(fitted).items():
        rows, within = row_labels(fitted.model, name)
        columns = {"table": [name] * table.size, "given": np.repeat(rows, len(within))}
        columns |= {"entry": np.tile(within, len(rows)), "estimate": table.ravel()}
        if errors is not None:
            more = {"standard_error": errors.errors, "lower": errors.lower, "upper": errors.upper}
            for key, found in more.items():
                columns[key] = pa.array(found.get(name, table * np.nan).ravel(), from_pandas=True)
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)
