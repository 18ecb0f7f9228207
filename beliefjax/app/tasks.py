"""Each task's arguments: one definition for its flags and for its keys in a config file."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from beliefjax.app import arguments as a


@dataclass(config=a.STRICT, kw_only=True)
class Task:
    """What every task takes."""

    json: a.Json = False
    timings: a.Timings = False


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
    """Read a model, and describe it or say what is wrong with it."""


@dataclass(config=a.STRICT)
class Filter(ModelTask):
    """The belief after each episode of a log, and its log-likelihood."""

    log: a.File
    """A log table: CSV, TSV or Parquet."""
    _: KW_ONLY
    columns: a.Columns = None
    out: a.TableOut = None


@dataclass(config=a.STRICT)
class Plan(ModelTask):
    """The best action and its exact value after each episode of a log, or at the start."""

    log: a.File | None = None
    """A log table: CSV, TSV or Parquet."""
    _: KW_ONLY
    horizon: Annotated[int, Field(ge=0)]
    """How many decisions are left."""
    leaves: a.File | None = None
    """A policy file whose value follows the last decision. The result is then a bound."""
    columns: a.Columns = None
    max_cost: a.MaxCost = None
    out: a.TableOut = None


@dataclass(config=a.STRICT, kw_only=True)
class Simulate(ModelTask):
    """Run episodes under a policy, by default a random one, and estimate its value."""

    episodes: a.Count = 1000
    """How many episodes."""
    steps: a.Count | None = None
    """How many actions in each: by default 100, or the horizon that the policy was solved for."""
    seed: a.Seed = 0
    policy: a.File | None = None
    """What solve wrote; an .alpha, .pg or .policy file; or a table of observation, action and
    probability."""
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
class Convert(ModelTask):
    """Write a model, or a policy for it, in another format."""

    out: a.File
    """A name in .POMDP for Cassandra's format, or in .npz for our own; add .gz to pack it."""
    _: KW_ONLY
    policy: a.File | None = None
    """Write this policy of the model instead: as .npz, .alpha, .pg, .policy or Graphviz (.dot)."""


TASKS: dict[str, type[Task]] = {
    task.__name__.lower(): task for task in (Check, Filter, Plan, Simulate, Solve, Convert)
}
