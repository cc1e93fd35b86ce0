"""Linear algebra, loops, rows and derivatives: the only code that knows NumPy from JAX."""
