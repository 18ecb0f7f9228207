"""What both bounds share on an accelerator. Their own kernels are in their `device` folders.

placement  whether and when the solver moves to the device
model      the block model, as a pytree
problem    that model with its initial bounds, uploaded once
rounding   the allowances that keep every stored upper bound true, in float32 too
queues     choosing rows of a table, and taking them a chunk at a time
"""
