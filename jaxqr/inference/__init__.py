"""Estimation, covariances, the bootstrap and tests: arrays in, arrays out."""
