"""The value of a policy under a fitted model, with an interval that carries the fit's error.

The entry point is `interval`. It reads a `SamplingDistribution` (`distribution`), which needs no
log and so can be stored with a model. `estimation` gets that from a fit.
"""
