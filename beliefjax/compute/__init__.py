"""Array machinery that knows nothing of models: chunks, groups, wide-range numbers."""
