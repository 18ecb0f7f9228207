"""Local optimisers. Each maximises from a batch of points at once, and can be resumed.

ascent       the entry point: EM, L-BFGS or a user's optimiser, on the loop that suits a fit
states       what an optimiser is, what it yields, and what it carries between steps
em           expectation-maximisation (Baum-Welch), as an optax transformation
lbfgs        L-BFGS, as an optax transformation
coordinates  what a transformation sees of a family: square roots, logits or the point itself
loop/        the steps of any transformation, compiled or on the host
newton       a last refinement of a user's parameters, by the observed information
convergence  the stopping rule
"""
