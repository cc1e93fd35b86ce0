"""The effects of one large factor, on NumPy and without a column for any of its levels."""
