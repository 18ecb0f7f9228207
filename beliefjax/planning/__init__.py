"""Backward induction over beliefs, policies, and their simulation."""
