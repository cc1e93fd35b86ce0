"""The check loss, exact or smoothed, plus a weighted L1 penalty on the slopes."""
