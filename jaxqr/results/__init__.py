"""A fit, and what can be asked of it."""
