"""The schedule of a search: which optimiser runs for how many steps, on how much of the log.

Each is successive halving of restarts (Jamieson and Talwalkar, 2016); see `successive_halving`.

default   the entry point, which picks one of these; and the schedule for a user's own parameters
tabular   for a model of symbols
measured  for a model of measurements
by_optax  for a user's optimiser, and the rung of Adam on minibatches
parts     what they share: the sample, the coarse tolerance, and the later rounds' starts
"""
