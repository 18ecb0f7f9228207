"""Grouped matrix products, in which each row of a batch chooses one of a few dense matrices.

No one route is the fastest, so each product estimates the cost of every route from its shapes, in
nanoseconds a row. Only their order matters. For a CPU the estimates were fitted in float32. For an
accelerator they are counts of work at its profile's nominal rates, and no route has a loop.
"""
