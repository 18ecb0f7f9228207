"""Each task's arguments: one definition for its flags and for its keys in a config file."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from beliefjax.app import arguments as a


@dataclass(config=a.STRICT, kw_only=True)
class Task:
    """What every task takes."""

    json: a.Json = False
    timings: a.Timings = False
    report: a.ReportFile = None
    devices: a.Devices = None


@dataclass(config=a.STRICT, kw_only=True)
class SharedTask(Task):
    """What a task takes that several processes can share."""

    coordinator: a.Coordinator = None
    processes: a.Processes = None
    process: a.Process = None


@dataclass(config=a.STRICT)
class ModelTask(Task):
    """What every task on a model takes."""

    model: a.Model
    _: KW_ONLY
    discount: a.Discount = None
    rewards_seen: a.RewardsSeen = False
    dtype: a.Dtype = "float64"


@dataclass(config=a.STRICT)
class Check(ModelTask):
    """Describe a model or a log, or say what is wrong with it. For a log, say which method fits."""

    _: KW_ONLY
    columns: a.Columns = None
    bandit: a.Bandit = False


@dataclass(config=a.STRICT)
class Filter(ModelTask, SharedTask):
    """The belief after each episode of a log, and its log-likelihood."""

    log: a.File
    """A log table: CSV, TSV or Parquet; or a folder of them."""
    _: KW_ONLY
    columns: a.Columns = None
    behaviour: a.Behaviour = None
    out: a.TableOut = None


@dataclass(config=a.STRICT)
class Plan(ModelTask, SharedTask):
    """The best action and its exact value after each episode of a log, or at the start."""

    log: a.File | None = None
    """A log table: CSV, TSV or Parquet; or a folder of them."""
    _: KW_ONLY
    horizon: Annotated[int, Field(ge=0)]
    """How many decisions are left."""
    leaves: a.File | None = None
    """A policy file whose value follows the last decision. The result is then a bound."""
    columns: a.Columns = None
    behaviour: a.Behaviour = None
    max_cost: a.MaxCost = None
    out: a.TableOut = None


@dataclass(config=a.STRICT, kw_only=True)
class Simulate(ModelTask, SharedTask):
    """Run episodes under a policy, by default a random one, and estimate its value."""

    episodes: a.Count = 1000
    """How many episodes."""
    steps: a.Count | None = None
    """How many actions in each: the policy's horizon, or else 100 or what the discount needs."""
    seed: a.Seed = 0
    policy: a.File | None = None
    """What solve wrote; an .alpha, .pg or .policy file; or a table of observation, action and
    probability."""
    behaviour: a.Behaviour = None
    graph: bool = False
    """Follow the saved solution's graph and track no belief: much faster on a large model."""
    horizon: a.Count | None = None
    """Instead of a policy file: at each step, plan exactly this many decisions ahead."""
    max_cost: a.MaxCost = None
    out: a.TableOut = None


@dataclass(config=a.STRICT, kw_only=True)
class Solve(ModelTask):
    """Bound the optimal value from both sides, and find a policy that earns the lower bound."""

    horizon: a.Count | None = None
    """How many decisions there are. Without it they never end, and the discount must be under 1."""
    exact: bool = False
    """Run exact value iteration, and close the gap to 1e-8."""
    time: Annotated[float | None, Field(gt=0)] = None
    """Stop after this many seconds of solving. Ctrl-C stops too, and keeps the policy."""
    gap: Annotated[float | None, Field(ge=0)] = None
    """Stop when the bounds are this close (0.001)."""
    memory: Annotated[float, Field(gt=0)] = 4
    """Stop before solving takes this many GiB."""
    seed: a.Seed = 0
    resume: a.File | None = None
    """Go on from a solution that --out wrote as .npz."""
    out: a.File | None = None
    """Write the policy: as .npz (our own), .alpha, .pg, .policy or Graphviz (.dot)."""


@dataclass(config=a.STRICT)
class Fit(SharedTask):
    """Find the model that makes a log most likely, and say how far to trust it."""

    log: a.File
    """A log table: CSV, TSV or Parquet; or a folder of them."""
    _: KW_ONLY
    states: a.States = None
    """How many hidden states; or a range such as 2-6, to compare them and take the least BIC."""
    kernel: Literal["factored", "joint"] | None = None
    """Factored (the default): a transition and an emission. Joint: rewards are evidence too."""
    discount: Annotated[float | None, Field(ge=0, le=1)] = None
    """The fitted model's discount (0.95)."""
    seed: a.Seed = 0
    out: a.File | None = None
    """Write the model: as .npz (our own), or .POMDP."""
    errors: bool = False
    """Work out standard errors and 95% intervals."""
    entries: a.File | None = None
    """Write every entry of the model, with its error, to a .csv, .tsv or .parquet file."""
    initial: a.OtherModel = None
    """Climb from this model. Its zeros stay zero."""
    fixed: Annotated[str, BeforeValidator(a.joined)] | None = None
    """Tables of the initial model to leave as they are, such as start,emission,reward."""
    reference: a.OtherModel = None
    """Order and name the states, actions and observations as this model does."""
    prior: Annotated[float | None, Field(ge=1)] = None
    """The concentration of a Dirichlet prior on every row; 1 is no prior."""
    behaviour: a.Behaviour = None
    fit_behaviour: bool = False
    """The actions' chooser saw the state: fit their policy too."""
    behaviour_out: a.File | None = None
    """Write that fitted policy, as a table for --behaviour."""
    decision_weight: Annotated[float, Field(ge=0)] = 0
    """Give up likelihood for what the model's own plan would earn; try 1."""
    restarts: a.Count | None = None
    """How many starts: 128, or 64 where they cost more; with --initial, 1."""
    steps: Annotated[int | None, Field(ge=0)] = None
    """The most steps of the last climb."""
    batch_size: a.Count | None = None
    """Make the last climb by Adam, on minibatches of this many episodes."""
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the log to hold out, in comparing counts of states."""
    checkpoint: a.File | None = None
    """Save the search here as it goes, and resume it if the file exists."""
    columns: a.Columns = None
    dtype: a.Dtype = "float64"


@dataclass(config=a.STRICT)
class LogTask(Task):
    """What every task on logged decisions takes."""

    log: a.File
    """A log table: CSV, TSV or Parquet; or a folder of them."""
    _: KW_ONLY
    discount: Annotated[float, Field(ge=0, le=1)] = 1
    """What a reward is worth for each step that it comes later."""
    horizon: a.Count | None = None
    """Value this many steps of each episode: by default, all."""
    bandit: a.Bandit = False
    columns: a.Columns = None
    seed: a.Seed = 0


@dataclass(config=a.STRICT, kw_only=True)
class Evaluate(LogTask, SharedTask):
    """Say whether a log can value a policy, and if so, what the policy is worth."""

    target: a.File | None = None
    """A table of observation, action, probability and perhaps step; or a policy file. Without it,
    the log's target_probability column."""
    model: a.OtherModel = None
    """The model whose beliefs a solved policy acts on."""
    versus: a.File | None = None
    """A second policy, for the paired difference."""
    behaviour_table: a.File | None = None
    """The logging policy, as a table like the target's."""
    values: a.File | None = None
    """A table of observation, action, value and perhaps step, to use instead of fitted values."""
    reward_range: Annotated[tuple[float, float] | None, a.SIGNED] = None
    """The least and the most that one step can earn."""
    return_range: Annotated[tuple[float, float] | None, a.SIGNED] = None
    """The least and the most that an episode's discounted sum can be."""
    unseen_limit: Annotated[float, Field(ge=0, le=1)] = 0.1
    """Refuse if the target is more likely than this to take an action that the log never shows."""
    gamma: Annotated[float | None, Field(ge=1)] = None
    """Bound the value if hidden confounding may have changed each action's odds by this factor."""
    resamples: Annotated[int, Field(ge=0)] = 1000
    """For the bootstrap."""
    out: a.TableOut = None


@dataclass(config=a.STRICT, kw_only=True)
class Improve(LogTask):
    """Learn a better policy within a log's support, and value it on held-out episodes."""

    method: Literal["pessimistic", "gradient"] = "pessimistic"
    """By tables and lower confidence bounds, or by gradient ascent on a softmax policy."""
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of the episodes that values the policy, and does not choose it."""
    out: a.File | None = None
    """Write the policy, as a .csv, .tsv or .parquet table."""


@dataclass(config=a.STRICT)
class Convert(ModelTask):
    """Write a model, or a policy for it, in another format."""

    out: a.File
    """A name in .POMDP for Cassandra's format, or in .npz for our own; add .gz to pack it."""
    _: KW_ONLY
    policy: a.File | None = None
    """Write this policy of the model instead: as .npz, .alpha, .pg, .policy or Graphviz (.dot)."""


@dataclass(config=a.STRICT, kw_only=True)
class Regime(Task):
    """Learn a treatment regime, or value given ones. Its stages need a config file."""

    data: a.File
    outcome: str
    stages: a.Stages
    method: (
        Annotated[
            Literal["q-learning", "g-estimation", "dwols", "tabular", "direct", "regression"],
            BeforeValidator(a.plain_word),
        ]
        | None
    ) = None
    regimes: dict[str, a.GivenRegime] | None = None
    weights: str | None = None
    counts: str | None = None
    subset: str | None = None
    outcome_range: tuple[float, float] | None = None
    pseudo_outcome: Literal["fitted", "regret"] | None = None
    folds: Annotated[int, Field(ge=0)] = 5
    resamples: Annotated[int, Field(ge=0)] = 1000
    resample_size: a.Count | None = None
    seed: a.Seed = 0
    out: a.File | None = None

    @property
    def learns(self) -> bool:
        """With `regimes` and no method of learning, it only values them."""
        return not self.regimes if self.method is None else self.method != "regression"


@dataclass(config=a.STRICT)
class Recommend(Task):
    """The treatments that a learned regime gives to new people."""

    regime: a.File
    """What the regime task wrote."""
    data: a.File
    """A table with one row a person: CSV, TSV or Parquet."""
    _: KW_ONLY
    id: str | None = None
    """A column that says who each person is, to copy into the result."""
    out: a.TableOut = None


@dataclass(config=a.STRICT)
class Run:
    """Run a config file: one task, or a study that chains tasks and sweeps over values."""

    config: a.File
    """A TOML file."""
    _: KW_ONLY
    set: Annotated[tuple[str, ...], Parameter(json_list=False)] = ()
    """Change a key, as KEY=VALUE or TASK.KEY=VALUE. It may be repeated."""
    folder: a.File | None = None
    """Keep the results, the resolved config and a report here. A study's default is runs/NAME."""
    overwrite: bool = False
    """Replace the run that the folder holds."""
    report: a.ReportFile = None
    json: a.Json = False
    timings: a.Timings = False
    process: a.Process = None


WRITTEN = ("out", "entries", "behaviour_out", "checkpoint", "report")
"""The keys that name a file to write."""
COMMANDS: dict[str, type[Task]] = {
    task.__name__.lower(): task
    for task in (Check, Filter, Plan, Simulate, Solve, Fit, Evaluate, Improve, Recommend, Convert)
}
TASKS = COMMANDS | {"regime": Regime}
