"""The exact value of a finite-state controller, as a differentiable function of its model."""
