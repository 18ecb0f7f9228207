"""The parts of soft planning: its tangent vectors, their backup, and the beliefs they touch."""
