from .belief.filtering import (
    Filtered,
    filter_histories,
    initial_belief,
    log_likelihood,
    update_belief,
)
from .belief.paths import filtered_beliefs, most_likely_states, smoothed_beliefs
from .errors import InputError, TooCostlyError
from .formats.logs import read_log, write_log
from .formats.models import save_model
from .loading import load_model
from .model.histories import UNSEEN, Histories
from .model.log import Log
from .model.pomdp import POMDP
from .planning.exact import Planned, plan
from .planning.policies import belief_policy, lookahead_policy, tabular_policy
from .planning.simulation import Simulated, simulate

__all__ = [
    "POMDP",
    "UNSEEN",
    "Filtered",
    "Histories",
    "InputError",
    "Log",
    "Planned",
    "Simulated",
    "TooCostlyError",
    "belief_policy",
    "filter_histories",
    "filtered_beliefs",
    "initial_belief",
    "load_model",
    "log_likelihood",
    "lookahead_policy",
    "most_likely_states",
    "plan",
    "read_log",
    "save_model",
    "simulate",
    "smoothed_beliefs",
    "tabular_policy",
    "update_belief",
    "write_log",
]
