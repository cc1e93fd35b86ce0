"""Steps from row weights to row weights, which every bootstrap draw repeats."""
