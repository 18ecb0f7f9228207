"""The kinds of argument that tasks share. Nothing here imports JAX, so that `--help` is quick."""

import os
import re
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationInfo

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def _beside_config(path: str, info: ValidationInfo) -> str:
    return os.path.join(info.context or "", os.path.expanduser(path))


def _file_or_built_in(name: str, info: ValidationInfo) -> str:
    path = _beside_config(name, info)
    return path if os.path.exists(path) or os.path.splitext(name)[1] else name


def _spelled(columns: Any) -> Any:
    return (
        ",".join(f"{k}={v}" for k, v in columns.items()) if isinstance(columns, dict) else columns
    )


def joined(items: Any) -> Any:
    """A config's list, as the flag would spell it."""
    return ",".join(map(str, items)) if isinstance(items, list) else items


def _paired(columns: str) -> str:
    if not all("=" in pair for pair in columns.split(",")):
        raise ValueError("write it as ROLE=NAME,ROLE=NAME")
    return columns


def column_map(columns: str | None) -> dict[str, str]:
    """The argument `columns` as a mapping from role to header."""
    pairs = (pair.partition("=") for pair in columns.split(",")) if columns else ()
    return {role.strip().lower(): header.strip() for role, _, header in pairs}


def state_counts(states: str | None) -> list[int]:
    """The argument `states`: one count, or a range."""
    if states is None:
        return []
    found = re.fullmatch(r"\s*([1-9]\d{0,3})\s*(?:(?:-|–|:|\.\.)\s*(\d{1,4})\s*)?", states)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise ValueError("it must be a count such as 3, or a range such as 2-6")
    return list(range(int(found[1]), int(found[2] or found[1]) + 1))


File = Annotated[str, Field(min_length=1), AfterValidator(_beside_config)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Model = Annotated[
    str,
    AfterValidator(_file_or_built_in),
    Parameter(
        help="A model file, or a built-in: tiger, three-signals, rocksample:SIZE,ROCKS, tag, "
        "machine, random:STATES,ACTIONS,OBSERVATIONS."
    ),
]
OtherModel = Annotated[str, AfterValidator(_file_or_built_in)] | None
States = (
    Annotated[str, BeforeValidator(str), AfterValidator(lambda s: state_counts(s) and s)] | None
)
Behaviour = Annotated[
    File | None,
    Parameter(
        help="A table of state, action and probability: the policy of one who saw the state, "
        "and chose the log's actions."
    ),
]
Discount = Annotated[
    float | None, Field(ge=0, le=1), Parameter(help="Use this discount instead of the model's.")
]
RewardsSeen = Annotated[
    bool, Parameter(help="Treat the model's rewards as seen, and so as evidence about the state.")
]
Dtype = Annotated[Literal["float64", "float32"], Parameter(help="The precision to work in.")]
Columns = Annotated[
    Annotated[str, BeforeValidator(_spelled), AfterValidator(_paired)] | None,
    Parameter(help="Other headers for the log's columns, as ROLE=NAME,ROLE=NAME."),
]
Bandit = Annotated[bool, Parameter(help="Each row of the log is an episode of its own.")]
SIGNED = Parameter(allow_leading_hyphen=True)
Seed = Annotated[int, Field(ge=0, lt=2**63), Parameter(help="The same seed gives the same result.")]
MaxCost = Annotated[
    float | None,
    Field(gt=0),
    Parameter(help="Refuse exact planning that needs more operations than this (2e13)."),
]
TableOut = Annotated[
    File | None, Parameter(help="Write the full result to a .csv, .tsv or .parquet file.")
]
Json = Annotated[bool, Parameter(help="Print one JSON object instead of a summary.")]
Timings = Annotated[bool, Parameter(help="Say on standard error where the time went.")]
