"""Fitting models to logs."""
