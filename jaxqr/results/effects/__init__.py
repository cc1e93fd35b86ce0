"""`rq` and `cqr` with a large factor: `y ~ x | firm`, or a `C(firm)` of many levels."""
