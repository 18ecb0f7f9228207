"""A study: a doctor sees who is sick and mostly treats those, and the log does not say who was.

    uv run python -m experiments.confounding

Treatment helps. But being treated is a sign of sickness, so a fit that ignores how the actions were
chosen finds that it harms. The fit that is given the doctor's policy finds the truth.
"""

import sys

import jax
import numpy as np

import beliefjax as bj

# States are well and sick; actions wait and treat; observations fine and ill.
TRANSITION = np.array([[[0.7, 0.3], [0.2, 0.8]], [[0.8, 0.2], [0.4, 0.6]]])
EMISSION = np.array([[[0.8, 0.2], [0.25, 0.75]]] * 2)
DOCTOR = np.array([[0.9, 0.1], [0.1, 0.9]])
EPISODES, STEPS = 5000, 20


def share_fine(model: bj.POMDP, action: int) -> float:
    """How often patients seem fine, if all are always given this action."""
    run = bj.simulate(model, 1, 50_000, STEPS, bj.tabular_policy(np.eye(2)[action]))
    return float((run.histories.next_observations == 0).mean())


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    truth = bj.POMDP.from_factors(TRANSITION, EMISSION, np.zeros((2, 2)), [0.5, 0.5], 0.95)
    logs = bj.simulate(truth, 0, EPISODES, STEPS, bj.state_policy(DOCTOR)).histories
    models = {"the truth": truth}
    for name, behaviour in (("naive", None), ("known policy", DOCTOR), ("fitted policy", "fit")):
        models[name] = bj.fit(logs, 2, behaviour=behaviour).model
    effects = {}
    for name, model in models.items():
        waiting, treating = share_fine(model, 0), share_fine(model, 1)
        effects[name] = treating - waiting
        print(
            f"{name:14} fine if none is treated {waiting:.3f}, "
            f"if all are {treating:.3f}: {effects[name]:+.3f}"
        )
    misleads = effects["naive"] < 0 < effects["the truth"]
    sys.exit(not (misleads and abs(effects["known policy"] - effects["the truth"]) < 0.03))


if __name__ == "__main__":
    main()
