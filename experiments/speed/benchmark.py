"""Race jaxqr against R's and Python's quantile regression, on the same data and cores.

    python experiments/speed/benchmark.py                       # every row, about half an hour
    python experiments/speed/benchmark.py batches               # draws, many levels and studies
    python experiments/speed/benchmark.py study "exact-*" --only ours
    python experiments/speed/benchmark.py --gpu                 # no rivals; checked against the CPU

The rivals are R with quantreg, conquer and jsonlite, and from PyPI statsmodels, scikit-learn,
pyfixest and pyqreg2. It writes race.md, race.json and race.png. The exit status is 1 if an answer
of jaxqr's is missing or wrong. It runs on Linux and macOS.
"""

import argparse
import compileall
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from importlib import metadata
from pathlib import Path

# The checkout is what is raced, installed or not.
sys.path.insert(1, str(Path(__file__).resolve().parents[2]))

from race import everyday, fits, report, whole
from race.process import Failed
from race.results import Entry, Row
from race.rivals import Rivals
from race.setting import Setting
from race.tasks import DRAWS, TASKS, VARIANTS

GPU_SECONDS, CPU_SECONDS = 420, 3600
Rows = dict[str, Callable[[Setting], Row]]
STUDY: Rows = {"study": partial(whole.study, False)}
FITS: Rows = {name: partial(fits.race, task) for name, task in TASKS.items()}
EVERYDAY: Rows = {job: partial(everyday.race, job) for job in everyday.JOBS}
RACED: Rows = {**STUDY, **FITS, "script": whole.script, "study-exact": partial(whole.study, True)}
_VARIED = [
    replace(task, name=f"{task.name}-{variant}", variant=variant)
    for task in DRAWS
    if task.n < 10**6
    for variant in VARIANTS
]
UNRIVALLED: Rows = {
    **{task.name: partial(fits.variant, task) for task in _VARIED},
    "readme": whole.readme,
    **{
        f"summary-{label}-1e{power}": partial(fits.summary, name, 10**power)
        for label, name in (("rq", "exact-1e5"), ("cqr", "composite-smoothed"))
        for power in (5, 6)
    },
    "gradient": partial(fits.gradient, 0.03),
    "gradient-exact": partial(fits.gradient, 0.0),
    "exact-1e7": partial(fits.ten_million, "exact-1e6"),
    "smoothed-1e7": partial(fits.ten_million, "smoothed-1e6"),
}
GROUPS = {"batches": ["bootstrap-*", "levels-99", "levels-99-hard", "study*", "loop-arrays"]}
ON_GPU: Rows = {
    **STUDY,
    "study-warm": partial(whole.warm_study, False),
    "bootstrap-1e6": fits.many_draws,
    "study-exact-warm": partial(whole.warm_study, True),
    **{name: FITS[name] for name in ("smoothed-1e6", "exact-1e6", "levels-99-large")},
}


def parse() -> tuple[argparse.Namespace, Rows]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = ", ".join(EVERYDAY | RACED | UNRIVALLED) + "; with --gpu " + ", ".join(ON_GPU)
    parser.add_argument("rows", nargs="*", help=f"names or patterns of rows: {names}")
    parser.add_argument("--only", choices=["ours", "rivals"], help="time one side")
    parser.add_argument("--gpu", action="store_true", help="time jaxqr on the default device")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--bandwidth", type=float, help="for smoothed fits (default: jaxqr's own)")
    parser.add_argument("--rscript", default="Rscript", help="R's executable (default: on PATH)")
    parser.add_argument("--out", type=Path, default=Path("results/race"))
    options = parser.parse_args()

    rows = ({} if options.only else EVERYDAY) | RACED
    rows |= {} if options.only == "rivals" else UNRIVALLED
    if options.gpu:
        options.only, rows, os.environ["JAXQR_COMPILE"] = "ours", ON_GPU, "always"
    options.rows = [each for name in options.rows for each in GROUPS.get(name, [name])]
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in rows):
            parser.error(f"no row matches {pattern!r}; choose among {', '.join(rows)}")
    options.rscript = shutil.which(options.rscript)
    if options.only != "ours" and not options.rscript:
        parser.error("Rscript was not found; give --rscript, or --only ours")
    patterns = options.rows or ["*"]
    return options, {k: row for k, row in rows.items() if any(fnmatch(k, p) for p in patterns)}


def describe_machine(setting: Setting) -> dict:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    machine = {"processor": platform.processor() or platform.machine(), "cores": cores}
    with suppress(OSError, IndexError):
        listed = Path("/proc/cpuinfo").read_text().split("model name\t: ")
        machine["processor"] = listed[1].splitlines()[0]
    if setting.ours:
        machine["device"] = "{count} × {kind} ({platform})".format(**setting.ask("device")[0])
    machine["Python"] = platform.python_version()
    rivals = ["statsmodels", "scikit-learn", "pyfixest", "pyqreg2"] if setting.rivals else []
    for package in ["jax", "numpy", *rivals]:
        machine[package] = "absent"
        with suppress(metadata.PackageNotFoundError):
            machine[package] = metadata.version(package)
    if setting.rivals:
        code = "for (p in c('base', 'quantreg', 'conquer')) cat(p, format(packageVersion(p)), '')"
        machine["R"] = subprocess.check_output([setting.rscript, "-e", code], text=True).strip()
    return machine | {k: v for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "XLA_"))}


def run(rows: Rows, setting: Setting, out: Path) -> list[Row]:
    machine = describe_machine(setting)
    for name, make in rows.items():
        start = time.monotonic()
        try:
            if start > setting.deadline:
                raise Failed("the race ran out of time before this row")
            row = make(setting)
        except Failed as failure:
            row = Row(name, name, ours=Entry("jaxqr", failure=str(failure)))
        setting.finished[name] = row
        print(f"{name} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
        for entry in [*filter(None, [row.ours]), *row.rivals, *row.others]:
            print("   ", " | ".join(filter(None, report.describe(entry))), file=sys.stderr)
        report.write(list(setting.finished.values()), machine, out)
    return list(setting.finished.values())


def main() -> None:
    options, rows = parse()
    # To bytecode, as an install does for the rivals.
    compileall.compile_dir(Path(__file__).parents[2] / "jaxqr", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(
            Path(folder),
            ours=options.only != "rivals",
            rivals=None if options.only == "ours" else Rivals(options.rscript),
            rscript=options.rscript,
            gpu=options.gpu,
            small=options.small,
            bandwidth=options.bandwidth or "auto",
            deadline=time.monotonic() + (GPU_SECONDS if options.gpu else CPU_SECONDS),
        )
        try:
            finished = run(rows, setting, options.out)
        finally:
            if setting.rivals:
                setting.rivals.close()
    print(report.summary(finished))
    report.draw(finished, options.out / "race.png")
    sys.exit(any(row.ours and not row.ours.counts for row in finished))


if __name__ == "__main__":
    main()
