"""The E-step for measurements as one compiled program, whose data stay on the device.

e_step     the entry point: the log as the device holds it, and the expectations at some points
layout     the rows of all episodes in one rectangle, and its chunks
chains     one step forward and one step back: in plain floats if that is exact, or in logarithms
smoothing  those steps over whole lanes, and the messages between the segments of a long episode
"""
