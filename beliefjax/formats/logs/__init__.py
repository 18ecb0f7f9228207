"""The log table, which has one row a step."""
