"""A study: how often does `value_interval` cover the true value of a policy?

    uv run python -m experiments.value_coverage [--replications 300] [--only NAME ...]

Each replication simulates a log, fits it, and values two policies: one that was given beforehand,
and the one that is solved on that fit. The truth is each one's exact value in the true model.
The seeds start at 1,000, since lower ones served to design the interval. A fit starts once, from
the truth mixed with uniform rows, since the study is of the interval and not of the search. It
fails unless every 95% interval covers 92% to 98% of the time, and the models that are not
identified get a warning.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import beliefjax as bj

TARGET = (0.92, 0.98)
MIN_WARNED = 0.95
FIRST_SEED = 1000

# The states are well and sick, and the actions wait and treat. Treating costs 0.25.
TRANSITION = np.array([[[0.85, 0.15], [0.2, 0.8]], [[0.9, 0.1], [0.6, 0.4]]])
EMISSION = np.array([[[0.75, 0.2, 0.05], [0.1, 0.2, 0.7]]] * 2)
REWARD = np.array([[1, 0], [0.75, -0.25]])
DOCTOR = np.array([[0.8, 0.2], [0.25, 0.75]])
TIED_DRUGS = 6


class Design(NamedTuple):
    truth: bj.POMDP
    fit: Callable[[bj.Histories], bj.Fitted]
    logger: object = None
    episodes: int = 400
    steps: int = 10
    given: object = None
    """The policy that is given beforehand; by default, one for the true model."""
    solves: bool = True
    identified: bool = True


def clinic(
    transition: Any = TRANSITION, emission: Any = EMISSION, reward: Any = REWARD
) -> bj.POMDP:
    return bj.POMDP.from_factors(transition, emission, reward, [0.6, 0.4], 0.9)


def blurred(model: bj.POMDP) -> bj.POMDP:
    """A starting point with no zeros, so that every entry is estimated, and with no rewards."""
    transition, emission, start = (
        0.8 * np.asarray(model.tables[name]) + 0.2 / model.tables[name].shape[-1]
        for name in ("transition", "emission", "start")
    )
    return bj.POMDP.from_factors(transition, emission, 0 * model.reward, start, model.discount)


def of_tables(truth: bj.POMDP, behaviour: Any = None, **settings: Any) -> Design:
    initial = blurred(truth)
    return Design(truth, lambda log: bj.fit(log, initial=initial, behaviour=behaviour), **settings)


def with_known_emission(truth: bj.POMDP) -> Callable[[bj.Histories], bj.Fitted]:
    initial = blurred(truth)
    initial = replace(initial, kernel=replace(initial.kernel, emission=truth.kernel.emission))
    return lambda log: bj.fit(log, initial=initial, fixed="emission")


def from_log_odds(p: dict) -> bj.POMDP:
    """Only the chances of being well next are unknown."""
    well = jax.nn.sigmoid(p["well"])
    return clinic(jnp.stack([well, 1 - well], axis=-1))


@cache
def designs() -> dict[str, Design]:
    doctor = bj.state_policy(DOCTOR)
    drugs = [0] + [1] * TIED_DRUGS
    tied = clinic(TRANSITION[drugs], EMISSION[drugs], REWARD[drugs])
    odds = {"well": np.log(TRANSITION[..., 0] / TRANSITION[..., 1])}
    fever = bj.Gaussian(np.array([[[0.0], [2.0]]] * 2), np.ones((2, 2, 1)))
    measured = clinic(emission=fever)
    waits, treats = (bj.tabular_policy(np.eye(2)[action]) for action in range(2))
    return {
        "unconfounded": of_tables(clinic()),
        "confounded": of_tables(clinic(), DOCTOR, logger=doctor),
        "tied-drugs": Design(tied, with_known_emission(tied), episodes=600),
        "behaviour-fitted": of_tables(clinic(), "fit", logger=doctor, episodes=1000),
        "tiger": of_tables(bj.load_model("tiger"), episodes=1000),
        "own-parameters": Design(
            clinic(), lambda log: bj.fit_parameters(from_log_odds, odds, log, restarts=1)
        ),
        "measurements": Design(
            measured,
            lambda log: bj.fit(log, initial=replace(measured, _reward=0 * measured.reward)),
            given=treats,
            solves=False,
        ),
        "never-treated, waits": of_tables(clinic(), logger=waits, given=waits, solves=False),
        "never-treated, treats": of_tables(
            clinic(), logger=waits, given=treats, solves=False, identified=False
        ),
    }


class Outcome(NamedTuple):
    """Of one interval."""

    below: bool
    above: bool
    covers_uncorrected: bool
    warned: bool
    has_ends: bool
    width: float
    fitted_error: float
    optimism: float


true_value = jax.jit(bj.controller_value)


def outcome(truth: bj.POMDP, found: bj.ValueInterval) -> Outcome:
    value = float(true_value(truth, found.policy))
    return Outcome(
        below=value < found.lower,
        above=value > found.upper,
        covers_uncorrected=found.lower + found.optimism <= value <= found.upper,
        warned=bool(found.warnings),
        has_ends=found.identified,
        width=found.upper - found.lower,
        fitted_error=found.fitted_value - value,
        optimism=found.optimism,
    )


def replicate(design: Design, given: object, seed: int) -> list[Outcome]:
    run = bj.simulate(design.truth, seed, design.episodes, design.steps, design.logger)
    fitted = design.fit(run.histories)
    intervals = [bj.value_interval(fitted, given, chosen=False)]
    if design.solves:
        intervals.append(bj.value_interval(fitted, seed=seed))
    return [outcome(design.truth, found) for found in intervals]


def verdict(name: str, outcomes: tuple[Outcome, ...], *, identified: bool) -> bool:
    """An interval with no ends is a miss, where the value is identified."""
    columns = Outcome(*np.array(outcomes, float).T)
    mean = Outcome(*map(np.mean, columns))
    if not identified:
        met = mean.warned >= MIN_WARNED
        print(f"{name:32} warned {mean.warned:.1%}, no ends {1 - mean.has_ends:.1%}", end="")
    else:
        coverage = mean.has_ends - mean.below - mean.above
        met = TARGET[0] <= round(coverage, 9) <= TARGET[1]
        print(
            f"{name:32} covers {coverage:.1%} (truth below {mean.below:.1%}, above "
            f"{mean.above:.1%}; uncorrected {mean.covers_uncorrected:.1%}), warned "
            f"{mean.warned:.1%}, median width {np.median(columns.width):.3g}, mean error of the "
            f"fitted value {mean.fitted_error:.3g}, mean optimism {mean.optimism:.3g}",
            end="",
        )
    print("" if met else "  MISSED", flush=True)
    return met


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=300)
    parser.add_argument("--only", nargs="+", choices=designs(), default=designs())
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    met = []
    for name in options.only:
        design = designs()[name]
        given = bj.pbvi(design.truth, 0) if design.given is None else design.given
        runs = [replicate(design, given, FIRST_SEED + k) for k in range(options.replications)]
        for kind, outcomes in zip(("given", "solved"), zip(*runs, strict=True), strict=False):
            met.append(verdict(f"{name}, {kind}", outcomes, identified=design.identified))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
