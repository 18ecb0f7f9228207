"""The search for a stochastic controller, by gradients of its exact value."""
