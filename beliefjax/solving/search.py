"""The point-based search: it shares its work between the two bounds, by what each has gained."""

import numpy as np

from beliefjax.solving.controller import Controller
from beliefjax.solving.grouping import greatest
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.lower import Lower
from beliefjax.solving.space import Points, Space
from beliefjax.solving.upper import Upper


class _Turns:
    """Two kinds of round, each getting work in proportion to its recent gain for the work."""

    def __init__(self) -> None:
        self._rates, self._owed = [0.0, 0.0], 0.0

    @property
    def second(self) -> bool:
        """Whether it is the second kind's turn."""
        return bool(self._owed > 0)

    def record(self, gain: float, work: float, least: float, most: float) -> None:
        """End a turn. The second kind's share stays between `least` and `most`."""
        second, rates = self.second, self._rates
        rates[second] = (rates[second] + max(gain, 0) / work) / 2
        share = float(np.clip(rates[1] / sum(rates) if sum(rates) else 0.5, least, most))
        self._owed += work * (share - second)


class Search:
    """Both bounds, which are true whenever it is interrupted."""

    def __init__(self, space: Space, bounds: FirstBounds, start: Controller, seed: int) -> None:
        self._space, self.lower = space, Lower(space, bounds, np.random.default_rng(seed), start)
        self.upper = Upper(space, bounds, self.lower.envelope)
        self._sides, self._shapes = _Turns(), _Turns()

    @property
    def gap(self) -> float:
        """At the start."""
        return self.upper.value - self.lower.best[0]

    def _raise_lower(self, gap: float) -> None:
        lower, meter = self.lower, self._space.meter
        value, spent, wide = lower.best[0], meter.spent, self._shapes.second
        if wide:
            nodes, flows = self.upper.important(32 + len(lower.controller.place) // 2)
            lower.widen(self.upper.graph.points.take(nodes), flows, gap)
        else:
            lower.deepen(gap)
        gain = (lower.best[0] - value) / gap
        # Folding keeps the controller small, which pays later. But a wide round can be slow, so
        # none is taken while deep ones close much of the gap.
        least, most = (0.3, 0.7) if lower.failed_folds else (0.65, 0.85)
        if wide or gain < 0.5:
            self._shapes.record(gain, meter.spent - spent, least, most)

    def advance(self) -> None:
        """One round."""
        gap, spent = self.gap, self._space.meter.spent
        if self._sides.second:
            self.upper.improve(self.lower.envelope, gap)
        else:
            self._raise_lower(gap)
        self._sides.record(1 - self.gap / gap, self._space.meter.spent - spent, 0.25, 0.7)

    def landmarks(self, most: int) -> tuple[Points, np.ndarray]:
        """The nodes within a block that the upper bound most needs, with their bounds.

        Those off the optimistic policy's way count too: they are why it goes another way.
        """
        graph, space, nodes = self.upper.graph, self._space, self.upper.graph.nodes
        worth = nodes.informed - nodes.upper
        worth[self.upper.important(most // 2)[0]] = np.inf
        worth[nodes.place % space.blocks >= space.real_blocks] = 0
        chosen = greatest(worth, most)
        return graph.points.take(chosen), nodes.upper[chosen]
