"""Built-in models, generated from their published definitions."""
