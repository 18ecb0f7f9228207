"""One module for each task, whose `run(task, terminal)` returns a report."""
