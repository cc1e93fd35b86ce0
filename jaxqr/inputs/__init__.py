"""From formulas, frames and arrays to a checked sample."""
