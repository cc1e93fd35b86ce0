"""How a study's time and memory grow with replicates and draws; a large bootstrap's memory.

    python experiments/speed/scaling.py [--replicates 500] [--draws 200] [--rows 100000]

Every figure is that of a whole new process, with no compilation cache. It needs a POSIX system.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

MOST_TIME, MOST_MEMORY, MOST_MIB = 11, 1.2, 2048
LARGE_BOOTSTRAP = """
import sys, numpy as np, jaxqr
method, rows, draws = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
generator = np.random.default_rng(0)
X = generator.normal(size=(rows, 20))
y = X.sum(axis=1) + generator.standard_t(3, rows)
fit = jaxqr.cqr(X, y) if method == "cqr" else jaxqr.rq(X, y, tau=0.9)
result = fit.bootstrap(draws=draws)
assert len(result.estimates) == draws and result.failed == 0
"""


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and peak MiB of a Python process."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status != 0:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def study(replicates: int, draws: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--replicates", replicates, "--bootstrap", draws, "--out", folder]
        return measure("-m", "jaxqr", "simulate", "paper", *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--rows", type=int, default=100_000, help="of the large bootstrap")
    options = parser.parse_args()
    replicates, draws, missed = options.replicates, options.draws, []

    def show(
        name: str, figures: tuple[float, float], ratios: str = " | ", met: bool = True
    ) -> None:
        print(f"| {name} | {figures[0]:.1f} | {figures[1]:.0f} | {ratios} |", flush=True)
        missed.extend([] if met else [name])

    print("| run | seconds | peak MiB | time ratio | memory ratio |\n|:--|--:|--:|--:|--:|")
    base = study(replicates, draws)
    show(f"`paper`, {replicates} replicates, {draws} draws", base)
    for name, size in {
        "ten times the replicates": (10 * replicates, draws),
        "ten times the draws": (replicates, 10 * draws),
    }.items():
        figures = study(*size)
        slower, larger = figures[0] / base[0], figures[1] / base[1]
        met = slower <= MOST_TIME and larger <= MOST_MEMORY
        show(name, figures, f"{slower:.1f} | {larger:.2f}", met)
    for method in "rq", "cqr":
        figures = measure("-c", LARGE_BOOTSTRAP, method, options.rows, 10 * draws)
        name = f"`{method}`, {10 * draws} draws, n = {options.rows}, p = 20"
        show(name, figures, met=figures[1] <= MOST_MIB)
    sys.exit(f"past its bound: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
