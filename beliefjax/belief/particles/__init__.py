"""Beliefs over a simulator's states, as weighted samples.

- `bootstrap` is the particle filter's step, for one history.
- `filtering` runs it over batches, for `initial_belief`, `update_belief` and `filter_histories`.
"""
