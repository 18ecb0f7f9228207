"""Models and histories: pytrees, their validation, and the push and pull of a kernel."""
