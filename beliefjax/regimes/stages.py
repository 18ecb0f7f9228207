"""What the user says of each decision, and what was known when it was made."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from beliefjax.errors import InputError, located
from beliefjax.regimes.syntax import Node, parse

MOST_STAGES = 100


@dataclass(frozen=True)
class Stage:
    """One decision. Every model's formula has an intercept."""

    treatment: str
    """Its column. An empty cell means that the person had no such decision."""
    _: KW_ONLY
    covariates: Sequence[str] | None = None
    """The columns first seen at this stage. Without the list, whatever its formulas name."""
    baseline: str = "1"
    """The outcome under the first treatment."""
    contrast: str = "1"
    """What each later treatment adds to that."""
    propensity: str | None = None
    """What the choice of treatment depended on. Without it, nothing."""
    censoring: str | None = None
    """What leaving after this treatment, with no outcome, depended on."""
    tailoring: str | None = None
    """What a rule from direct search may depend on. Without it, the contrast's terms."""
    eligible: str | None = None
    """A condition. Those who fail it have no decision, whatever their cell holds."""
    feasible: Mapping[str, str] = field(default_factory=dict)
    """For each treatment that is not open to all, the condition on which it is."""
    utility: str | None = None
    """A column that is earned after this treatment, and added to the outcome."""


def formulas(stage: Stage) -> dict[str, Node]:
    """Those that the stage has, each by its key and text."""
    keys = ("baseline", "contrast", "propensity", "censoring", "tailoring", "eligible")
    texts = [(key, getattr(stage, key)) for key in keys]
    found = {}
    for key, text in [*texts, *(("feasible", text) for text in stage.feasible.values())]:
        if text is not None:
            with located(place := where(stage, key, text)):
                if not isinstance(text, str):
                    raise InputError('it must be a formula in a string, such as "age + sex"')
                found[place] = parse(text)
    return found


def where(stage: Stage, key: str, text: object) -> str:
    """A formula's place, for a message."""
    return f'the {key} of {stage.treatment}, "{str(text)[:200]}"'


def columns_of(stages: Sequence[Stage]) -> list[str]:
    """Every column that the stages name."""
    if not isinstance(stages, Sequence) or not all(isinstance(one, Stage) for one in stages):
        raise InputError('stages must be a list, such as [beliefjax.Stage("a1")]')
    if not 1 <= len(stages) <= MOST_STAGES:
        raise InputError(f"there must be from 1 to {MOST_STAGES} stages")
    names = []
    for stage in stages:
        if isinstance(stage.covariates, str):
            raise InputError(f"the covariates of {stage.treatment} must be a list of columns")
        if not isinstance(stage.feasible, Mapping):
            raise InputError(
                f"feasible must map each treatment of {stage.treatment} to a condition"
            )
        names += [*(stage.covariates or ()), stage.treatment, stage.utility]
        names += [name for node in formulas(stage).values() for name in node.names]
    return [name for name in names if name is not None]


class Timeline:
    """When each column became known: at 3k for stage k's covariates, then treatment and utility."""

    def __init__(self, stages: Sequence[Stage], outcome: str, headers: Mapping[str, str]) -> None:
        self._stages, self._headers = stages, headers
        self._times: dict[str, tuple[int, str, str]] = {}
        self.presumed: list[tuple[str, str]] = []
        """Each column that no list dates, with the treatment that it is taken to precede."""
        for k, stage in enumerate(stages):
            for name in stage.covariates or ():
                # A utility may be listed, to join the history; a covariate may be listed again.
                if self._times.get(headers[name], (3 * k + 1,))[0] > 3 * k:
                    self._date(name, 3 * k, f"a covariate of {stage.treatment}")
            self._date(stage.treatment, 3 * k + 1, f"the treatment of stage {k + 1}")
            if stage.utility is not None:
                self._date(stage.utility, 3 * k + 2, f"the utility of {stage.treatment}")
        self._date(outcome, 3 * len(stages), "the outcome")
        for k, stage in enumerate(stages):
            for place, node in formulas(stage).items():
                with located(place):
                    self.require_known(node.names, k, treated=place.startswith("the censoring"))

    def _date(self, name: str, time: int, role: str) -> None:
        if (header := self._headers[name]) in self._times:
            raise InputError(f"{name} is both {self._times[header][1]} and {role}")
        self._times[header] = (time, role, name)

    def require_known(self, names: Sequence[str], k: int, *, treated: bool = False) -> None:
        """Refuse a column from after stage k's covariates, or if `treated` its treatment."""
        stage = self._stages[k]
        for name in names:
            if self._headers[name] not in self._times:
                if stage.covariates is not None:
                    raise InputError(
                        f"{name} is not among the covariates so far; list it at the stage where "
                        "it was first seen"
                    )
                self._date(name, 3 * k, f"first used for {stage.treatment}")
                self.presumed.append((name, stage.treatment))
            time, role, _ = self._times[self._headers[name]]
            if time > 3 * k + treated:
                raise InputError(f"{name} is {role}, so it was not known at this decision")

    def history(self, k: int) -> list[str]:
        """The covariates and treatments before stage k's treatment, and the utilities in use."""
        used = {self._headers[name] for name in self._read(k)}
        dated = sorted(self._times.items(), key=lambda item: item[1][0])
        return [
            name
            for header, (time, _, name) in dated
            if time <= 3 * k and (time % 3 < 2 or header in used)
        ]

    def fresh(self, k: int) -> list[str]:
        """The covariates first seen at stage k."""
        return [name for time, _, name in self._times.values() if time == 3 * k]

    def _read(self, k: int) -> list[str]:
        stages = self._stages[: k + 1]
        listed = [name for stage in stages for name in stage.covariates or ()]
        return listed + [n for s in stages for node in formulas(s).values() for n in node.names]
