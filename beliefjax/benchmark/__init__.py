"""One job for each task, to check the answers and record the speed of the device at hand.

`jobs` makes them from built-in models and simulated data, `reference` gives independent answers,
and `runner` times and checks them.
"""
