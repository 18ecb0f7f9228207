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
    columns: a.Columns = None
    max_cost: a.MaxCost = None
    out: a.TableOut = None


@dataclass(config=a.STRICT, kw_only=True)
class Simulate(ModelTask):
    """Run episodes under a policy, by default a random one, and estimate its value."""

    episodes: a.Count = 1000
    """How many episodes."""
    steps: a.Count = 100
    """How many actions in each."""
    seed: a.Seed = 0
    policy: a.File | None = None
    """A table with the columns observation, action, probability, and optionally step."""
    horizon: a.Count | None = None
    """Instead of a policy file: at each step, plan exactly this many decisions ahead."""
    max_cost: a.MaxCost = None
    out: a.TableOut = None


@dataclass(config=a.STRICT)
class Convert(ModelTask):
    """Write a model in another format."""

    out: a.File
    """A name in .POMDP for Cassandra's format, or in .npz for our own; add .gz to pack it."""


TASKS: dict[str, type[Task]] = {
    task.__name__.lower(): task for task in (Check, Filter, Plan, Simulate, Convert)
}
