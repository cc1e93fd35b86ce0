"""Does a study give the same table whatever happens to it, and wherever it runs?

    python experiments/validity/resume.py [--config paper] [--replicates 100] [--kills 20]

Each check runs the command line in new processes and compares table.csv and every replicate with
an unbroken run on one device. It needs a POSIX system, and uses only loopback.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

TOLERANCE = 1e-9
# A background job inherits "ignore Ctrl-C", so the child asks for it again.
LAUNCH = """
import resource, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
if limit := int(sys.argv.pop(1)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
from jaxqr.cli import main
main()
"""


class Trials:
    """Runs of one study under `root`. Each check returns its largest relative difference."""

    def __init__(self, root: Path, arguments: list[str], chunk: int):
        self.root, self.arguments, self.chunk = root, arguments, chunk
        self.unbroken = root / "unbroken"
        self.finish(self.start(self.unbroken))
        self.chunks = len(chunks_in(self.unbroken))

    def start(self, folder, *options, devices=1, chunk=None, largest_file=0):
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COMPILATION_CACHE_DIR": str(self.root / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, "-c", LAUNCH, str(largest_file), "simulate", *self.arguments]
        command += ["--out", str(folder), "--chunk", str(chunk or self.chunk), *options]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment, bufsize=0)

    def finish(self, process, status=0) -> str:
        try:
            messages = process.communicate(timeout=1800)[1].decode(errors="replace")
        finally:
            process.kill()
        assert process.returncode == status, messages
        assert "Traceback" not in messages, messages
        return messages

    def difference(self, folder, names=("table.csv", "replicates.csv")) -> float:
        worst = 0.0
        for name in names:
            ours, theirs = (pd.read_csv(each / name) for each in (folder, self.unbroken))
            pd.testing.assert_frame_equal(ours.isna(), theirs.isna())
            ours, theirs = (table.select_dtypes("number") for table in (ours, theirs))
            # Single estimates pass through zero, so they are measured against their column.
            scale = theirs.abs() if name == "table.csv" else theirs.abs().median()
            worst = max(worst, np.nanmax((ours - theirs).abs() / scale.where(scale > 0, 1)))
        return float(worst)

    def resumed(self, folder) -> float:
        assert "replicates were reused" in self.finish(self.start(folder))
        assert not list(folder.rglob(".*")), "a partial file is left"
        return self.difference(folder)

    def start_and_reach(self, folder, chunks):
        process = self.start(folder)
        process.stderr.read(1)  # the progress bar: the work has begun
        while len(chunks_in(folder)) < chunks and process.poll() is None:
            time.sleep(0.002)
        return process

    def kills(self, count) -> float:
        """SIGKILL at random points of one run; about one in four falls among the last reports."""
        folder, generator = self.root / "killed", random.Random(0)
        for point in sorted(generator.uniform(0, 4 / 3) for _ in range(count)):
            process = self.start_and_reach(folder, int(min(point, 1) * self.chunks))
            time.sleep(generator.uniform(0, 0.05))
            process.kill()
            self.finish(process, -signal.SIGKILL)
            if (folder / "table.csv").exists():
                assert self.difference(folder, ["table.csv"]) <= TOLERANCE
        return self.resumed(folder)

    def ctrl_c(self) -> float:
        folder = self.root / "interrupted"
        process = self.start_and_reach(folder, 1)
        process.send_signal(signal.SIGINT)
        assert "the same command resumes" in self.finish(process, 130)
        return self.resumed(folder)

    def full_disk(self) -> float:
        """A limit on file sizes cuts writes short, first in a chunk and then in the reports."""
        folder, size = self.root / "full", chunks_in(self.unbroken)[0].stat().st_size
        for largest_file in size - 1, size + 1000:
            assert "cannot write" in self.finish(self.start(folder, largest_file=largest_file), 1)
        return self.resumed(folder)

    def truncated_chunk(self) -> float:
        folder = self.root / "truncated"
        self.finish(self.start(folder))
        victim = chunks_in(folder)[self.chunks // 2]
        os.truncate(victim, victim.stat().st_size // 2)
        return self.resumed(folder)

    def another_chunk_size(self) -> float:
        self.finish(self.start(self.root / "rechunked", chunk=2 * self.chunk + 1))
        return self.difference(self.root / "rechunked")

    def four_devices(self) -> float:
        self.finish(self.start(self.root / "devices", devices=4))
        assert '"devices": 4' in (self.root / "devices" / "run.json").read_text()
        return self.difference(self.root / "devices")

    def together(self, *each_options) -> list:
        """Processes joined on loopback, each with a folder of its own as on separate machines."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            joined = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}"]
        joined += ["--processes", str(len(each_options))]
        return [
            self.start(self.root / f"process{rank}", *joined, "--process-id", str(rank), *options)
            for rank, options in enumerate(each_options)
        ]

    def two_processes(self) -> float:
        first, second = self.together([], [])
        with second:
            try:
                self.finish(first)
                self.finish(second)
            finally:
                second.kill()
        assert '"processes": 2' in (self.root / "process0" / "run.json").read_text()
        assert not (self.root / "process1").exists()
        return self.difference(self.root / "process0")


def chunks_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("chunks/chunk-*.npz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", default="paper")
    parser.add_argument("--replicates", default="100")
    parser.add_argument("--chunk", type=int, default=8)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        arguments = [options.config, "--replicates", options.replicates]
        trials, worst = Trials(Path(root), arguments, options.chunk), 0.0
        print("| what happens | largest relative difference |\n|:--|--:|")
        for name, check in {
            "another chunk size": trials.another_chunk_size,
            "4 host devices": trials.four_devices,
            "2 processes": trials.two_processes,
            f"{options.kills} kills": lambda: trials.kills(options.kills),
            "Ctrl-C": trials.ctrl_c,
            "a full disk": trials.full_disk,
            "a truncated chunk": trials.truncated_chunk,
        }.items():
            difference = check()
            worst = max(worst, difference)
            print(f"| {name} | {difference:.2g} |", flush=True)
    sys.exit(0 if worst <= TOLERANCE else f"a difference is over {TOLERANCE}")


if __name__ == "__main__":
    main()
