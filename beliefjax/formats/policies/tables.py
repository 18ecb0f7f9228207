"""A policy as a table: observation, action, probability, and optionally step."""

from typing import Any, NoReturn

import jax
import numpy as np
import scipy.sparse

from beliefjax.compute.ragged import repeats
from beliefjax.formats.logs import decode
from beliefjax.formats.rounding import rescaled
from beliefjax.formats.tables import cells
from beliefjax.formats.tables.headers import Roles
from beliefjax.formats.tables.sources import open_table
from beliefjax.model.histories import UNSEEN
from beliefjax.model.limits import MOST_ROWS
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.policies import TabularPolicy

_ROLES = ("observation", "action", "probability", "step")


def read_policy_table(source: Any, model: POMDP) -> TabularPolicy:
    """An empty observation stands for the time before anything is seen.

    Where the table is silent the policy is all zeros, which is an error only if it is reached.
    """
    actions, _, observations = model.kernel.sizes
    decoders = {
        "observation": cells.Vocabulary("observations", model.observations).encode,
        "action": cells.Vocabulary("actions", model.actions).encode,
        "probability": cells.numbers,
        "step": cells.numbers,
    }
    with open_table(source, Roles(_ROLES, _ROLES)) as table:
        table.require(*_ROLES[:3])
        given = {role: np.concatenate(part) for role, part in decode(table, decoders).items()}
        seen, action, chance = (given[role] for role in _ROLES[:3])
        step, rows = given.get("step", np.zeros(len(seen))), observations + 1
        for wrong, cause in (
            (action == UNSEEN, "the action is empty"),
            (~((chance >= 0) & (chance <= 1)), "the probability must be from 0 to 1"),
            (~(step >= 0) | (step != step.round()), "the step must be a whole number from 0"),
            (step * rows * actions > MOST_ROWS, f"the policy would pass {MOST_ROWS:,} entries"),
        ):
            if wrong.any():
                table.fail(np.argmax(wrong), cause)
        situation = step.astype(int) * rows + np.where(seen == UNSEEN, observations, seen)
        situations, first, index = np.unique(situation, return_index=True, return_inverse=True)
        if (again := repeats(situation * actions + action)).any():
            table.fail(np.argmax(again), "this row repeats another")

        def refuse(row: int, cause: str) -> NoReturn:
            table.fail(first[row], f"over its actions, this observation's probability {cause}")

        stated = scipy.sparse.csr_array((chance, (index, action)), (len(situations), actions))
        probabilities = np.zeros(((int(step.max()) + 1) * rows, actions), model.dtype)
        probabilities[situations] = rescaled(stated, refuse).toarray()
    by_step = jax.device_put(probabilities.reshape(-1, rows, actions))
    return TabularPolicy(by_step if "step" in given else by_step[0])
