"""The solvers. Each returns a status and cannot raise."""
