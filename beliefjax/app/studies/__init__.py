"""Studies: tasks in a chain, swept over values and seeds, with their results in one folder."""
