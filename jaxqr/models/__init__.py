"""`rq` and `cqr`: formulas, input checks, auxiliary information and results."""
