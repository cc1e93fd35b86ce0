"""Penalised fits along a path, on the host. Their shapes change at every step, so none compiles."""
