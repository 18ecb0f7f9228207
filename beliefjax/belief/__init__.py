"""The Bayes recursion over batches of histories, and its gradient."""
