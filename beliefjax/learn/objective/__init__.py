"""The function that a fit maximises, and its gradient, at a batch of points.

posterior         the entry point: log-likelihood plus log-prior
likelihood        the log-likelihood, by whichever engine is faster
routing           the choices of an engine and of a loop, by their nominal costs
jax_engine        the package's own filter, differentiated by JAX; it serves every model
by_row            that engine's form for a user's model of each row of the log
numpy_engine/     forward-backward for small models, with nothing to compile
measured_engine/  the same for measurements, with their sufficient statistics
minibatches       the objective on parts of the log
chunking          one compiled shape for any number of points
impossible        the error for a log that a model's zeros rule out
"""
