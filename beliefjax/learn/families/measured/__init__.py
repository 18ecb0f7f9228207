"""The family that `fit` searches for a log of measurements.

family         the entry point: a point's tables, its model, its gradient and its EM step
specification  the family that the arguments of `fit` specify
rows           a log as one row for each time, which is how the parts read it
part           what a group of channels must offer, and the standardised covariates
row_arrays     the parts' products and sums over rows, for NumPy and for JAX
multinomial    rows of probabilities: the start, the transition, labels, the behaviour policy
chain          the stationary start, and which emission table serves a row
gaussian, correlated, log_linear, categorical    the parts
"""
