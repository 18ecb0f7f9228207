"""The loop that steps an optax transformation, for many runs in lockstep.

step      one step: evaluate, record, update. Both loops share it
compiled  many steps to a dispatch, with the data and the runs' state on the device
host      a step at a time in NumPy, for small fits, streamed logs and several processes
memory    a transformation's state, as it starts and as it comes back from a checkpoint
"""
