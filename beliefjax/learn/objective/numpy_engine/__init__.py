"""The log-likelihood and its gradient for small models, in NumPy, so that nothing is compiled.

engine                  the entry point
pair_encoding           the log, compressed to a short sequence of symbols
step_matrices           each symbol's matrix from the tables, and the chain rule back
numpy_forward_backward  the recursion over the symbols, for many models at once
schedule                the order in which the recursion reads the symbols
single_precision        the recursion in float32, with a bound on what its floor changes
"""
