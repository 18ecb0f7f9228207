"""Point-based policy iteration on a controller with a fixed number of nodes."""
