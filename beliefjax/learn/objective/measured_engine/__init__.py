"""The likelihood of measurements and its expected sufficient statistics, for many models at once.

compiled/         the engine in JAX, for accelerators and large fits
evidence          what both engines read of a row beside its channels
engine            the engine in NumPy: from points to densities, to posteriors, to statistics
segments          the order in which the rows are read
moves             products with the transition, whether it is one matrix or one for each row
forward_backward  the scaled recursion, and that in logarithms for the episodes that need it
"""
