"""Valuing and improving policies from logs alone."""
