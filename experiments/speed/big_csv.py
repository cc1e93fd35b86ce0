"""Time `jaxqr fit` on CSV files of 20 columns, and see that its cost is linear in the rows.

Each time is that of the whole process, standard errors included. There is no compilation cache,
except under "run again".
"""

import argparse
import csv
import io
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from race.process import measure

SLOPES = 19


def write(path: Path, rows: int, digits: int | None) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, SLOPES))).add_prefix("x")
    frame["y"] = frame.sum(axis=1) + rng.standard_t(3, rows)
    duckdb.from_df(frame if digits is None else frame.round(digits)).write_csv(str(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[250_000, 10**6, 2 * 10**6])
    parser.add_argument("--digits", type=int, help="decimals to write (default: every digit)")
    options = parser.parse_args()

    print("| rows | file | time | run again | peak memory | a million more rows | worst slope |")
    print("|---|---|---|---|---|---|---|")
    before = None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "big.csv")
        for rows in sorted(set(options.rows)):
            write(path, rows, options.digits)
            command = sys.executable, "-m", "jaxqr", "fit", path, "y ~ .", "--format", "csv"
            run = measure(*command)
            cache = {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": folder}
            measure(*command, **cache)
            again = measure(*command, **cache)
            _, *slopes = csv.DictReader(io.StringIO(run.output))
            worst = max(abs(float(row["estimate"]) - 1) / float(row["std_error"]) for row in slopes)
            if len(slopes) != SLOPES or not worst < 5:
                sys.exit(f"the fit is wrong:\n{run.output}")
            extra = (
                f"{(run.seconds - before[1]) / (rows - before[0]) * 1e6:.1f} s" if before else ""
            )
            print(
                f"| {rows:,} | {path.stat().st_size / 1e6:.0f} MB | {run.seconds:.1f} s "
                f"| {again.seconds:.1f} s | {run.peak_bytes / 2**30:.2f} GiB | {extra} "
                f"| {worst:.1f} standard errors from the truth |",
                flush=True,
            )
            before = rows, run.seconds


if __name__ == "__main__":
    main()
