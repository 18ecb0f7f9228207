"""The kinds of argument that tasks share. Nothing here imports JAX, so that `--help` is quick."""

import dataclasses
import difflib
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, Literal, NamedTuple

from cyclopts import Parameter
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationInfo

from beliefjax.errors import InputError
from beliefjax.regimes.stages import Stage

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def choices(word: object, known: Iterable[str]) -> str:
    """What to say of a word that is none of these."""
    near = difflib.get_close_matches(str(word), known, 1)
    return f'did you mean "{near[0]}"?' if near else f"use one of {', '.join(known)}"


def plain_key(key: str) -> str:
    """In lower case, with underscores."""
    return key.strip().lower().replace("-", "_")


def plain_keys(given: dict[str, Any]) -> dict[str, Any]:
    """With each one a `plain_key`."""
    keys = {plain_key(key): value for key, value in given.items()}
    if len(keys) < len(given):
        raise InputError("a key is given twice, in two spellings")
    return keys


def require_keys(name: str, keys: Iterable[str], kind: Any, more: Iterable[str] = ()) -> None:
    """Refuse one that is neither a field of this dataclass nor among `more`."""
    known = [*(field.name for field in dataclasses.fields(kind)), *more]
    for key in keys:
        if key not in known:
            raise InputError(f'{name} has no key "{key}"; {choices(key, known)}')


def _stage(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    require_keys("a stage", keys := plain_keys(given), Stage)
    if isinstance(names := keys.get("covariates"), str):
        keys["covariates"] = [name.strip() for name in re.split("[,+]", names) if name.strip()]
    return {key: str(value) if isinstance(value, int) else value for key, value in keys.items()}


def plain_word(word: Any) -> Any:
    """A method's name, however it is cased or joined."""
    return re.sub(r"[\s_]", "-", word.strip().lower()) if isinstance(word, str) else word


class PathError(InputError):
    """From `Paths.locate`. Its message names the key already."""


class Paths(NamedTuple):
    """How a config's paths are read."""

    locate: Callable[[str, str], str]
    """From a key and its path as written, to the path to use."""
    chained: bool = False
    """Whether @NAME stands for an earlier task's file."""

    @staticmethod
    def beside(folder: str, typed: Collection[str] = ()) -> "Paths":
        """From this folder; but those that were typed on the command line, from the working one."""
        return Paths(lambda _, x: os.path.join("" if x in typed else folder, os.path.expanduser(x)))


def _saved_or_listed(regime: Any, info: ValidationInfo) -> Any:
    earlier = info.context and info.context.chained and str(regime).startswith("@")
    if isinstance(regime, str) and (earlier or regime.lower().endswith(".npz")):
        return _located(regime, info)
    return regime if isinstance(regime, list) else [regime]


def _located(path: str, info: ValidationInfo) -> str:
    if "\0" in path:
        raise ValueError("a path cannot hold a null character")
    try:
        return (info.context or Paths.beside("")).locate(info.field_name or "", path)
    except InputError as error:
        raise PathError(error) from None


def _file_or_built_in(name: str, info: ValidationInfo) -> str:
    path = _located(name, info)
    is_file = os.path.exists(path) or os.path.splitext(name)[1] or name.startswith("@")
    return path if is_file else name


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


File = Annotated[str, Field(min_length=1), AfterValidator(_located)]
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
Stages = Annotated[list[Annotated[Stage, BeforeValidator(_stage)]], Field(min_length=1)]
GivenRegime = Annotated[str | list[str | bool | int | float], BeforeValidator(_saved_or_listed)]
Json = Annotated[bool, Parameter(help="Print one JSON object instead of a summary.")]
ReportFile = Annotated[File | None, Parameter(help="Write an .html page with the result's plots.")]
Timings = Annotated[bool, Parameter(help="Say on standard error where the time went.")]
Devices = Annotated[
    Count | Literal["all"] | None, Parameter(help="Shard the work over this many devices, or all.")
]
Coordinator = Annotated[
    Annotated[str, Field(pattern=r"^(auto|\S+:\d+)$")] | None,
    Parameter(
        help="Join other processes at HOST:PORT of the first; or auto, on a managed cluster."
    ),
]
Processes = Annotated[Count | None, Parameter(help="How many processes there are.")]
Process = Annotated[
    Annotated[int, Field(ge=0)] | None, Parameter(help="Which of them this is, from 0.")
]
