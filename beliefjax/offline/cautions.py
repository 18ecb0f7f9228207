"""An evaluation's warnings and assumptions, in sentences."""

import numpy as np

from beliefjax.model.names import listing
from beliefjax.offline.decisions import Column, Decisions
from beliefjax.offline.diagnosis import Memory
from beliefjax.offline.steps import Steps
from beliefjax.offline.summaries import Scaled
from beliefjax.offline.surveys import Survey
from beliefjax.offline.weights import powers, surely_positive

FEWEST_EFFECTIVE = 150
_FEWEST_TELLING = 30
_MOST_BORROWED = _MOST_EXCESS = 0.02

UNCONFOUNDED = (
    "Whoever chose the actions knew nothing that bears on the rewards but is not in the log."
)
ESTIMATED = (
    "No propensities were logged. They are estimated from the observation and the step, "
    "cross-fitted; the behaviour policy is taken to go by those alone."
)
MARKOV = "dm and mis take the observation to be the whole state."
SUPPLIED = "The interval of dm takes the supplied values to be exact."
BY_MODEL = (
    "No episode follows the target to its end, so the bounds take the observation as the state."
)
FULL_LENGTH = "No logged episode ends early, so the bounds take it that none can."


def about_lacks(found: Survey, identified: bool) -> list[str]:
    """What the target does that the logs do not."""
    coverage = found.coverage
    if not (found.impossible or coverage.lacking_mass > 0):
        return []
    lacks = sorted(coverage.lacking, key=lambda lack: not lack.impossible)[:3]
    shown = listing(
        [f'"{x.action}"' + f' at "{x.observation}"' * (x.observation is not None) for x in lacks]
    )
    kind = (
        "that the behaviour policy cannot take" if found.impossible else "that the logs never show"
    )
    said = f"With probability {coverage.lacking_mass:.3g} the target takes an action {kind}"
    if found.impossible and not all(lack.impossible for lack in coverage.lacking):
        said += " or never took"
    if found.betrayed and not found.impossible:
        said = (
            f"The mean weight is {coverage.mean_weight:.3g}, where coverage would make it 1: with "
            f"probability about {coverage.lacking_mass:.3g} the target takes actions "
            "that the logs lack"
        )
    return [
        f"{said}{f', such as {shown}' if shown else ''}."
        + " So its value is not identified." * (not identified)
    ]


def _few_decide(decisions: Decisions, ratios: Column) -> bool:
    """Whether few episodes hold the weighted distance from the median return."""
    median = (returns := decisions.census.returns).median()

    def telling(steps: Steps) -> Scaled:
        with np.errstate(divide="ignore"):
            distances = np.log(np.abs(steps.returns - median))
        return Scaled.moments(steps.totals(ratios(steps)) + distances)

    if len(returns.values) == 1:
        return False
    total, squares = decisions.fold(telling).sums
    return total**2 < _FEWEST_TELLING * squares + 1e-300


def _too_heavy(decisions: Decisions, ratios: Column) -> bool:
    excess = decisions.fold(lambda steps: powers(steps, np.expm1(ratios(steps))))
    return bool(surely_positive(decisions, excess).any())


def about_weights(
    decisions: Decisions, found: Survey, ratios: Column, estimated: bool
) -> list[str]:
    """Whether the intervals can be trusted."""
    size = found.coverage.effective_sample_size
    if size == 0:
        return [
            "No episode follows the target to its end, so is and pdis leave out the later steps, "
            "and nothing can be normalised."
        ]
    said, distrust = [], "so the intervals may cover far less often than they claim."
    heavy = found.coverage.mean_weight > 1 + _MOST_EXCESS and not estimated
    if heavy and _too_heavy(decisions, ratios):
        said.append(
            f"The mean weight is {found.coverage.mean_weight:.3g}, and surely above 1: the "
            "propensities are too small, perhaps by rounding."
        )
    if size < FEWEST_EFFECTIVE:
        said.append(
            f"The effective sample size is {size:.3g} of {decisions.episodes:,} episodes, "
            + distrust
        )
    elif _few_decide(decisions, ratios):
        said.append(f"A few episodes with unusual returns decide the estimates, {distrust}")
    if (
        found.occupancy is not None
        and (borrowed := (found.occupancy * (decisions.counts == 0)).sum())
        > _MOST_BORROWED + found.coverage.lacking_mass
    ):
        said.append(
            f"At {borrowed:.2g} decisions an episode, the logs lack the target's state "
            "and action at "
            "that step. Fitted values there come from other steps, with an error that dm's "
            "interval leaves out."
        )
    return said


def about_memory(found: dict[str, Memory | None], estimated: bool, markov: bool) -> list[str]:
    """Where the log contradicts what an estimate assumes."""
    matters = {kind for kind, memory in found.items() if memory is not None and memory.matters}
    said = []
    if markov and matters - {"action"}:
        said.append(
            "Older history still predicts, so the observation is not the whole state: do not "
            "trust dm and mis."
        )
    if estimated and "action" in matters:
        said.append("Older history predicts the actions, so the estimated propensities are wrong.")
    return said
