"""What all the rows of one race share."""

import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from race.process import Finished, measure
from race.results import Entry, Row
from race.rivals import Rivals


@dataclass
class Setting:
    folder: Path  # for data and answers
    ours: bool
    rivals: Rivals | None
    rscript: str | None
    gpu: bool
    small: bool
    bandwidth: float | str
    deadline: float  # by `time.monotonic`
    finished: dict[str, Row] = field(default_factory=dict)
    r_study: Entry | None = None  # the rival in two rows

    def run(self, *command: object, **variables: str) -> Finished:
        return measure(*command, cap=max(self.deadline - time.monotonic(), 1), **variables)

    def ask(self, side: str, **variables: str) -> tuple[dict, Finished]:
        """What one of the sides in `race.ours` reports."""
        process = self.run(sys.executable, "-m", "race.ours", side, self.folder, **variables)
        return json.loads(process.output), process
