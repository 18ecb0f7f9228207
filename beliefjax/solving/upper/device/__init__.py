"""The upper bound on an accelerator, where the belief graph stays between rounds.

search         launches the kernels, and reads back a few scalars
tables         the graph, in arrays of fixed capacity
matching       finding the node that a belief already is
interpolation  LP interpolation
expansion      the kernels that examine edges and add nodes
fixed_point    the graph's optimal value, and the optimistic policy's occupancy
"""
