"""Penalised fits and their paths, as users see them."""
