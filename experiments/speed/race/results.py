"""What the race records."""

from dataclasses import dataclass, field


@dataclass
class Accuracy:
    error: float
    limit: float
    unit: str

    @property
    def passed(self) -> bool:
        return bool(self.error <= self.limit)

    def __str__(self) -> str:
        return f"{self.error:.2g} {self.unit}"


@dataclass
class Entry:
    """One side's showing in one row."""

    side: str
    seconds: float | None = None  # the best call
    first_call: float | None = None
    accuracy: Accuracy | None = None
    cpu_seconds: float | None = None
    capped_at: float | None = None
    failure: str | None = None
    peak_bytes: int | None = None
    note: str = ""

    @property
    def counts(self) -> bool:
        """Whether it finished with an answer that passed its check."""
        return self.seconds is not None and self.accuracy is not None and self.accuracy.passed

    @property
    def outcome(self) -> str:
        if self.failure:
            return f"failed: {self.failure}"
        if self.capped_at:
            return f"capped at {self.capped_at:.3g} s"
        if self.accuracy is None:
            return "not run"
        return str(self.accuracy) + ("" if self.counts else ": WRONG")


@dataclass
class Limit:
    """A bar on something other than the ratio to a rival."""

    value: float
    most: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:.3g} {self.unit} (at most {self.most:g})"


@dataclass
class Row:
    name: str
    title: str
    bar: float | None = None  # the least ratio of the best rival's time to ours
    ours: Entry | None = None
    rivals: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)  # shown, but not raced
    limits: list[Limit] = field(default_factory=list)
    passes: float | None = None  # our time over that of one product X @ b
    first_bar: float | None = None  # as `bar`, for our first call in a new process

    @property
    def best_rival(self) -> Entry | None:
        finished = [entry for entry in self.rivals if entry.counts]
        return min(finished, key=lambda entry: entry.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        if self.ours and self.ours.counts and self.best_rival:
            return self.best_rival.seconds / self.ours.seconds
        return None

    @property
    def first_ratio(self) -> float | None:
        """The rival's best time over that of our first call."""
        return self.ratio and self.best_rival.seconds / (self.ours.first_call or self.ours.seconds)

    @property
    def met(self) -> bool | None:
        """None where a side that the bar needs did not run."""
        if self.ours is None:
            return None
        if not self.ours.counts or any(limit.value > limit.most for limit in self.limits):
            return False
        if self.bar is None and self.first_bar is None:
            return True if self.limits else None
        if self.ratio is None:
            return None
        return self.ratio >= (self.bar or 0) and self.first_ratio >= (self.first_bar or 0)
