"""Everyday work on small data, against R: a run of models, and many tiny fits in a loop.

Each side is a new process, timed from after its imports. `python -m race.everyday <job> <folder>`
is jaxqr's, and everyday.R is the rival's.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from race.results import Accuracy, Entry, Row
from race.setting import Setting

ROWS, TINY_ROWS, LOOPS = 4000, 90, 5000
# The right side in the syntax that both share, the level, and how many of the rows.
MODELS = [
    ("school", 0.5, 4000),
    ("school + age", 0.5, 4000),
    ("school + age + I(age^2)", 0.5, 4000),
    ("school + age + I(age^2) + female", 0.5, 4000),
    ("school + age + I(age^2) + female + region", 0.5, 4000),
    ("school + age + I(age^2) + female + region", 0.1, 4000),
    ("school + age + I(age^2) + female + region", 0.9, 4000),
    ("school * female + age + I(age^2) + region", 0.9, 4000),
    ("school * female + age + I(age^2) + region", 0.5, 3000),
    ("school * female + age + log(hours) + region", 0.5, 2500),
    ("school * region + age + log(hours) + female", 0.25, 3500),
    ("school * region + age + log(hours) + female", 0.75, 2000),
]
JOBS = {
    "models": (f"{len(MODELS)} successive models on 2,000 to 4,000 rows, with summaries", 1),
    "loop-arrays": (f"{LOOPS:,} fits of {TINY_ROWS} rows in a loop, from arrays", 1),
    "loop-formula": (f"{LOOPS:,} fits of {TINY_ROWS} rows in a loop, from a formula", 0.5),
}


def race(job: str, setting: Setting) -> Row:
    """Both sides report the loss of every fit, and each is judged against the lower one."""
    _write_data(setting.folder, 50 if setting.small else LOOPS)
    commands = {
        "jaxqr": (sys.executable, "-m", "race.everyday"),
        "quantreg rq": (setting.rscript, Path(__file__).with_suffix(".R")),
    }
    reports = {side: [] for side in commands}
    for threads in ({}, {"OPENBLAS_NUM_THREADS": "1"}):
        for side, command in commands.items():
            process = setting.run(
                *command, job, setting.folder, **threads if side != "jaxqr" else {}
            )
            reports[side].append(json.loads(process.output))
    lowest = np.min([each[0]["losses"] for each in reports.values()], axis=0)

    def entry(side: str) -> Entry:
        excess = np.max(reports[side][0]["losses"] / lowest - 1)
        seconds = min(report["seconds"] for report in reports[side])
        return Entry(side, seconds, seconds, Accuracy(excess, 1e-9, "above the lower loss"))

    ours, rival = map(entry, commands)
    return Row(job, JOBS[job][0], ours=ours, rivals=[rival], first_bar=JOBS[job][1])


def _write_data(folder: Path, loops: int) -> None:
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "school": rng.integers(8, 21, ROWS),
            "age": rng.integers(18, 66, ROWS),
            "female": rng.integers(2, size=ROWS),
            "hours": rng.lognormal(3.6, 0.3, ROWS),
            "region": rng.choice(["east", "north", "south", "west"], ROWS),
        }
    )
    mean = 0.08 * people["school"] + 0.01 * people["age"] - 0.2 * people["female"]
    people["wage"] = mean + rng.standard_t(5, ROWS) * people["school"] / 30
    people.to_csv(folder / "people.csv", index=False)
    models = [dict(zip(("terms", "tau", "rows"), each, strict=True)) for each in MODELS]
    (folder / "everyday.json").write_text(json.dumps({"models": models, "loops": loops}))
    tiny = rng.standard_normal((loops, TINY_ROWS, 3))
    tiny[..., 2] += tiny[..., 0] + tiny[..., 1]
    tiny.tofile(folder / "tiny.bin")


def _ours(job: str, folder: Path) -> dict:
    from jaxqr import rq

    people = pd.read_csv(folder / "people.csv")
    samples = np.fromfile(folder / "tiny.bin").reshape(-1, TINY_ROWS, 3)
    if job == "loop-formula":
        frames = [pd.DataFrame(sample, columns=["a", "b", "y"]) for sample in samples]
    start = time.perf_counter()
    if job == "models":
        fits = []
        for terms, tau, rows in MODELS:
            fits.append(rq(f"wage ~ {terms}", people[:rows], tau))
            str(fits[-1].summary())
    elif job == "loop-arrays":
        slopes = [rq(sample[:, :2], sample[:, 2]).params for sample in samples]
    else:
        slopes = [rq("y ~ a + b", frame).params for frame in frames]
    seconds = time.perf_counter() - start
    if job == "models":
        losses = [fit.resid @ (fit.taus[0] - (fit.resid < 0)) for fit in fits]
    else:
        b = np.array(slopes)
        fitted = b[:, :1] + np.einsum("sij,sj->si", samples[..., :2], b[:, 1:])
        losses = np.abs(samples[..., 2] - fitted).sum(axis=1) / 2
    return {"seconds": seconds, "losses": list(losses)}


if __name__ == "__main__":
    print(json.dumps(_ours(sys.argv[1], Path(sys.argv[2]))))
