"""The global search. The likelihood has many local optima, so a fit runs from many points.

multistart          the entry point: it runs a schedule, and saves and resumes checkpoints
tabular_search      `multistart` for a tabular family, from the starts below
measured_search     the same for a measured family
schedules/          which optimiser runs for how many steps, on how much of the log
successive_halving  one round, which eliminates the worst runs after each rung
rounds              rounds in sequence, for as long as they find better optima
search_state        all that a search carries from step to step
identity            what tells one fit's checkpoint from another's
random_starts       random starting points
brown_clustering    starting points from clusters of the observations
measured_starts     starting points and moves for measurements, from labellings of the rows
split_merge         starting points near the best optima so far
"""
