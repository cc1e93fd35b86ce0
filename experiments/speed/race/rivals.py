"""Run the rivals on a fitting task, each in a process that can be stopped at its cap."""

import multiprocessing
import os
import queue
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from race import checks, python_rivals
from race.process import Failed
from race.results import Entry
from race.tasks import Task

# A call is stopped after so many times the best rival's so far, within these seconds. Methods made
# for large data get longer, since a first call can take thrice the time of a warm one.
CAP_RATIO, CONTENDER_CAP_RATIO, LEAST_CAP, MOST_CAP = 1.2, 4.0, 0.5, 60.0
CONTENDERS = ("pfn", "pwxy", "xy", "stacked", "conquer", "pyqreg2 preproc")
CALLS, SECONDS_FOR_REPEATS = 3, 3.0
R_NAMES = {
    "fn": "quantreg fn",
    "pfn": "quantreg pfn",
    "pfnb": "quantreg pfnb",
    "qfnb": "quantreg qfnb",
    "ppro": "quantreg ppro",
    "pwxy": "quantreg boot.rq.pwxy",
    "xy": "quantreg boot.rq",
    "stacked": "quantreg fnb, stacked, exact",
    "conquer": "conquer",
    "conquer_tight": "conquer, tol = 1e-6",
}


def methods_for(task: Task) -> list[str]:
    """The rivals that can do the task. The likely winners come first, since they set the cap."""
    if task.composite:
        return ["stacked"]
    if task.bandwidth:
        return ["conquer", "conquer_tight"]
    if task.draws:
        return ["xy", "pwxy"] if task.n < 10**4 else ["pwxy"]
    python = list(python_rivals.METHODS)
    if len(task.taus) > 1:
        return ["pfnb", "ppro", "qfnb", *python]
    return [*python[:2], "pfnb", "pfn", "fn", *python[2:]]


class RSession:
    """An R process that outlives the rows, unless a cap ends it."""

    def __init__(self, rscript: str, one_thread: bool):
        self.command = [rscript, str(Path(__file__).with_name("rivals.R"))]
        self.environment = os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if one_thread else {})
        self.process: subprocess.Popen | None = None

    def ask(self, line: str, cap: float) -> str:
        if self.process is None or self.process.poll() is not None:
            self._start()
        print(line, file=self.process.stdin, flush=True)
        try:
            return self.replies.get(timeout=cap)
        except queue.Empty:
            self.close()
            raise TimeoutError from None

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _start(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(self.command, env=self.environment, text=True, **pipes)
        self.replies: queue.Queue[str] = queue.Queue()

        def listen(output, replies):
            said = []
            for line in output:
                said = [*said[-2:], line.strip()]
                if line.startswith("reply "):
                    replies.put(line.removeprefix("reply ").strip())
            replies.put("R ended: " + " ".join(said))

        threading.Thread(
            target=listen, args=(self.process.stdout, self.replies), daemon=True
        ).start()

    @contextmanager
    def side(self, method: str, folder: Path) -> Iterator:
        _seconds(self.ask(f"load {method} {folder}", cap=300))

        def call(cap: float) -> tuple[float, float]:
            self.ask("collect", cap=300)
            return _seconds(self.ask("call", cap))

        yield call


@contextmanager
def python_side(method: str, folder: Path) -> Iterator:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", *python_rivals.MODULES])
    pipe, far_end = context.Pipe()
    process = context.Process(target=python_rivals.serve, args=(method, folder, far_end))
    process.start()
    far_end.close()

    def call(cap: float) -> tuple[float, float]:
        pipe.send("call")
        if not pipe.poll(cap):
            raise TimeoutError
        return _seconds(pipe.recv())

    try:
        _seconds(pipe.recv())
        yield call
    except EOFError:
        raise Failed("its process died") from None
    finally:
        process.kill()
        process.join()


def _seconds(reply: str) -> tuple[float, float]:
    try:
        wall, cpu = map(float, reply.split())
        return wall, cpu
    except ValueError:
        raise Failed(reply[:200]) from None


class Rivals:
    def __init__(self, rscript: str):
        self.sessions = {", 1 thread": RSession(rscript, True), "": RSession(rscript, False)}
        self.hopeless: set[tuple[str, str]] = set()  # tasks and sides

    def close(self) -> None:
        for session in self.sessions.values():
            session.close()

    def race(self, task: Task, X: np.ndarray, y: np.ndarray, folder: Path) -> list[Entry]:
        """Every rival's showing on the data in `folder`."""
        task.save(folder)
        entries: list[Entry] = []
        for method in methods_for(task):
            if method == "conquer_tight" and any(entry.counts for entry in entries):
                continue
            for name, side in self._sides(method, folder):
                best = min((entry.seconds for entry in entries if entry.counts), default=np.inf)
                if best < np.inf and (task.name.removesuffix("-hard"), name) in self.hopeless:
                    entries.append(Entry(name, note="capped on the plain columns"))
                    continue
                contends = method.startswith(CONTENDERS)
                ratio = CONTENDER_CAP_RATIO if contends else CAP_RATIO
                entry = _time(name, side, float(np.clip(ratio * best, LEAST_CAP, MOST_CAP)))
                if entry.capped_at and not contends:
                    self.hopeless.add((task.name, name))
                if entry.seconds is not None:
                    answer = np.fromfile(folder / "answer.bin")
                    entry.accuracy = checks.judge(task, X, y, answer, ours=False)
                entries.append(entry)
        return entries

    def _sides(self, method: str, folder: Path) -> Iterator[tuple[str, AbstractContextManager]]:
        if method in R_NAMES:
            for threads, session in self.sessions.items():
                yield R_NAMES[method] + threads, session.side(method, folder)
        else:
            yield method, python_side(method, folder)


def _time(name: str, side: AbstractContextManager, cap: float) -> Entry:
    times: list[tuple[float, float]] = []
    try:
        with side as call:
            while len(times) < CALLS and sum(wall for wall, _ in times) < SECONDS_FOR_REPEATS:
                times.append(call(cap))
    except TimeoutError:
        if not times:
            return Entry(name, capped_at=cap)
    except Failed as failure:
        if not times:
            return Entry(name, failure=str(failure))
    wall, cpu = min(times)
    return Entry(name, wall, first_call=times[0][0], cpu_seconds=cpu)
