"""Optimizers for `search`: exhaustive enumeration, or gradient descent on a relaxed model and then local search."""
