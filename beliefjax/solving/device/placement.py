"""Whether and when the point-based solver moves to an accelerator.

A device's kernels take many seconds to compile, in which the host solves many a model outright. So
every solve begins on the host, and moves only once the gap looks set to stay open for much longer
than compiling takes. The forecast is a power law, through the gaps g₀ and g₁ after the work w₀ and
w₁ of the last two checks:

    g(w) = g₁ (w₁ / w)^p,    p = log(g₀ / g₁) / log(w₁ / w₀).

However good the forecasts, the solver moves once it has done that much work, as in ski rental.
"""

import math

import numpy as np

from beliefjax.compute.profile import profile
from beliefjax.solving.budget import active_budget
from beliefjax.solving.momdp.block_model import discounted_steps
from beliefjax.solving.momdp.sparse_model import SparseModel

_MIN_STATES = 128
"""A smaller model's kernels would be too small for a device."""
_FLOAT32_MAGNITUDES = (1e-12, 1e12)
"""Values must be of such a size for a float32 device, which also forms their squares."""
_BREAK_EVEN_SECONDS = 25.0
"""About twice what compiling takes. With less work or less time to come, the host goes on."""
_COMPILER_BYTES = 2**30
_FIRST_CHECK = 0.4
"""In nominal seconds of rounds. Each later check comes when that work has doubled."""


def suits_device(sparse: SparseModel, horizon: int | None) -> bool:
    """Whether there is an accelerator, and it could take this model."""
    if not profile().is_accelerator or sparse.states < _MIN_STATES:
        return False
    magnitude = np.abs(sparse.reward).max() * discounted_steps(sparse.discount, horizon)[0]
    least, most = _FLOAT32_MAGNITUDES
    return profile().has_float64 or least < magnitude < most


class GapForecast:
    """Follows the host's rounds, from when it is made. The device would stop at `target_gap`."""

    def __init__(self, target_gap: float) -> None:
        self._target_gap, self._start = target_gap, active_budget().spent
        self._last_check: tuple[float, float] | None = None

    def favours_device(self, gap: float) -> bool:
        """Whether to move now, given the present gap."""
        budget, last = active_budget(), self._last_check
        work = budget.spent - self._start
        if work <= (_FIRST_CHECK if last is None else 2 * last[0]):
            return False
        self._last_check = work, gap
        if last is None:
            return False
        power = math.log(last[1] / gap) / math.log(work / last[0])
        forecast = gap * min(work / _BREAK_EVEN_SECONDS, 1) ** power
        return forecast > self._target_gap and budget.has_room(_BREAK_EVEN_SECONDS, _COMPILER_BYTES)
