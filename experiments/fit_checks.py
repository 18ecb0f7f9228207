"""Hold the default `fit` to what is known: best values, true models, and the intervals' coverage.

uv run python -m experiments.fit_checks [FOLDER_OF_SEQUENCES]
"""

import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import beliefjax as bj
from experiments.timing import once


class Best(NamedTuple):
    states: int
    value: float
    within: float


BEST = {
    "geyser.csv": Best(2, -126.7077619, 0.01),
    "reversal.csv": Best(2, -1127.3017547, 0.01),
    "bus.csv": Best(2, -2872.3282525, 0.01),
    "mvad.csv.gz": Best(5, -16250.0334679, 0.1),
    "biofam.csv.gz": Best(5, -13876.4149365, 0.1),
}
"""The best log-likelihoods that hmmlearn and a plain EM found, from hundreds of starts."""
REPLICATIONS = 500


def best_known(path: Path) -> bool:
    log, best = bj.read_log(path), BEST[path.name]
    runs = [
        once(lambda seed=seed: bj.fit(log, best.states, seed=seed).log_likelihood)
        for seed in range(10)
    ]
    values, seconds = np.transpose(runs)
    reached = np.sum(values >= best.value - best.within)
    print(
        f"{path.name}: {reached} of 10 seeds; {values.min():.4f} to {values.max():.4f}; "
        f"at most {seconds.max():.1f} s"
    )
    return reached >= 9 and seconds.max() < 60


def recovers(name: str, truth: bj.POMDP, kernel: str) -> bool:
    logs, fresh = (
        bj.simulate(truth, seed, n, 30).histories for seed, n in ((0, 2000), (1, 20_000))
    )
    fitted, seconds = once(lambda: bj.fit(logs, len(truth.start), kernel=kernel))
    ahead = fitted.log_likelihood - bj.log_likelihood(truth, logs).sum()
    behind = (bj.log_likelihood(truth, fresh) - bj.log_likelihood(fitted.model, fresh)).mean() / 30
    print(
        f"{name}: {ahead:+.1f} over the truth, {behind:.4f} a step behind on fresh data; "
        f"{seconds:.1f} s, {fitted}"
    )
    return bool(ahead >= 0 and behind < 0.005)


def random_joint(seed: int) -> bj.POMDP:
    rng = np.random.default_rng(seed)
    kernel = rng.dirichlet(np.full(18, 0.5), (2, 3)).reshape(2, 3, 3, 3, 2)
    return bj.POMDP.from_joint(kernel, [0, 1], rng.dirichlet(np.ones(3)), 0.95)


def tiger(seed: int) -> bool:
    """The fitted model's controller is run in the true one, so no states need matching."""
    truth = bj.load_model("tiger")
    fitted = bj.fit(bj.simulate(truth, seed, 10_000, 30).histories, 2)
    run = bj.simulate(truth, 100, 200_000, 200, bj.solve(fitted.model, time=3).graph)
    best = bj.solve(truth).upper
    print(f"tiger, seed {seed}: earns {run.value:.2f} ± {run.standard_error:.2f} of {best:.2f}")
    return bool(run.value >= 0.98 * best)


def coverage() -> bool:
    tables = {
        "start": np.array([0.6, 0.4]),
        "transition": np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.15, 0.85]]]),
        "emission": np.array(
            [[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [[0.8, 0.1, 0.1], [0.2, 0.2, 0.6]]]
        ),
    }
    truth = bj.POMDP.from_factors(
        tables["transition"], tables["emission"], np.zeros((2, 2)), tables["start"], 0.95
    )
    covered = []
    for seed in range(REPLICATIONS):
        logs = bj.simulate(truth, seed, 500, 30).histories
        errors = bj.standard_errors(bj.fit(logs, 2, reference=truth, restarts=16, seed=seed))
        hits = [(errors.lower[k] <= true) & (true <= errors.upper[k]) for k, true in tables.items()]
        covered.append(np.concatenate([hit.ravel() for hit in hits]))
    rates = np.mean(covered, axis=0)
    print(
        f"95% intervals cover {rates.mean():.1%} in all; "
        f"entry by entry, {rates.min():.1%} to {rates.max():.1%}"
    )
    return bool(rates.min() >= 0.92 and rates.max() <= 0.98)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    met = [best_known(Path(folder, name)) for folder in sys.argv[1:] for name in BEST]
    for seed in range(3):
        met.append(
            recovers(f"random:5,3,6,{seed}", bj.load_model(f"random:5,3,6,{seed}"), "factored")
        )
        met.append(recovers(f"joint, seed {seed}", random_joint(seed), "joint"))
        met.append(tiger(seed))
    met.append(coverage())
    print(f"{sum(met)} of {len(met)} checks are met")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
