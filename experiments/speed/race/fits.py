"""The rows that fit arrays: against the rivals, against the CPU, and at ten million rows."""

import timeit
from dataclasses import replace

import numpy as np

from race import checks
from race.process import Failed
from race.results import Accuracy, Entry, Limit, Row
from race.setting import Setting
from race.tasks import TASKS, Task, write_data

DRAWS_ON_CPU = 20


def race(task: Task, setting: Setting) -> Row:
    if task.bandwidth:
        task = replace(task, bandwidth=setting.bandwidth)
    task = task.shrunk() if setting.small else task
    X, y = write_data(task, setting.folder)
    row = Row(task.name, task.title, None if setting.gpu else task.bar)
    if setting.ours:
        row.ours, task = _ours(task, X, y, setting, row)
    if setting.rivals:
        if task.bandwidth == "auto":  # jaxqr did not run, so conquer's own rule serves
            task = replace(task, bandwidth=max(((task.p + np.log(task.n)) / task.n) ** 0.4, 0.05))
        # The composite rival is exact in either row.
        theirs = replace(task, bandwidth=0.0) if task.composite else task
        row.rivals = setting.rivals.race(theirs, X, y, setting.folder)
    return row


def _ours(task: Task, X, y, setting: Setting, row: Row) -> tuple[Entry, Task]:
    """jaxqr's showing, and the task with the bandwidth that it chose."""
    try:
        found, process = setting.ask("fit")
    except Failed as failure:
        return Entry("jaxqr", failure=str(failure)), task
    entry = Entry("jaxqr", found["seconds"], found["first_call"], peak_bytes=process.peak_bytes)
    # The CPU repeats only some rows, for lack of time. NumPy judges them all, below.
    if setting.gpu and not task.hard and task.n <= 10**6:
        row.limits.append(_against_cpu(task, X, found, setting))
    if not setting.gpu and task.n >= 10**5:
        ones = np.ones(task.p)
        row.passes = entry.seconds / min(timeit.repeat(lambda: X @ ones, number=1, repeat=5))
    task = replace(task, bandwidth=found["bandwidth"])
    entry.note = f"logistic kernel, h = {task.bandwidth:.3g}" if task.bandwidth else ""
    entry.accuracy = checks.judge(task, X, y, np.array(found["answer"]), ours=True)
    if task.draws:
        # The spread of the draws says nothing of the fit that they surround.
        fit = checks.judge(replace(task, draws=0), X, y, np.array(found["coefficients"]), ours=True)
        entry.accuracy = entry.accuracy if fit.passed else fit
    return entry, task


def _against_cpu(task: Task, X: np.ndarray, found: dict, setting: Setting) -> Limit:
    """A draw depends only on the seed and its number, so the CPU repeats the first few."""
    replace(task, draws=min(task.draws, DRAWS_ON_CPU)).save(setting.folder)
    try:
        again, _ = setting.ask("fit_once", JAX_PLATFORMS="cpu")
    except Failed as failure:
        return Limit(np.inf, 2e-3, f"from the CPU, which failed: {failure}")
    taus = np.array(task.taus if task.composite else task.taus[-1:])
    if task.draws:
        apart = np.subtract(found["draws"][: len(again["draws"])], again["draws"])
    else:
        apart = np.subtract(found["coefficients"], again["coefficients"])
        apart = apart if task.composite else apart.reshape(len(task.taus), -1)
    distance = np.abs(apart[..., -task.p :] / checks.slope_errors(X, taus)).max()
    return Limit(distance, 2e-3, "standard errors from the CPU's slopes")


def ten_million(name: str, setting: Setting) -> Row:
    """Ten times the rows of the task `name`: the growth in time, and the peak memory."""
    base = TASKS[name].shrunk() if setting.small else TASKS[name]
    task = replace(base, name=name.replace("1e6", "1e7"), n=10 * base.n, bar=None)
    alone = replace(setting, rivals=None, small=False)
    row = race(task, alone)
    if row.ours.counts:
        smaller = (setting.finished.get(name) or race(base, alone)).ours
        growth = row.ours.seconds / smaller.seconds if smaller.counts else np.inf
        memory = row.ours.peak_bytes / (8 * task.n * (task.p + 1))
        row.limits += [
            Limit(growth, 12, f"times the time at n = {base.n:,}"),
            Limit(memory, 3, "times the data's memory"),
        ]
    return row


def many_draws(setting: Setting) -> Row:
    row = race(Task("bootstrap-1e6", 10**6, 20, None, "auto", draws=1000), setting)
    if row.ours.counts:
        row.limits.append(Limit(row.ours.seconds, 2, "s, with a bar meant for an H100"))
    return row


def gradient(bandwidth: float, setting: Setting) -> Row:
    task = replace(TASKS["composite-exact"], bandwidth=bandwidth)
    task = task.shrunk() if setting.small else task
    write_data(task, setting.folder)
    found, _ = setting.ask("gradient")
    accuracy = Accuracy(found["error"], 1e-6, "off the derivative along X")
    note = f"the fit alone takes {found['fit']:.3g} s"
    return Row(
        "gradient" if bandwidth else "gradient-exact",
        f"reverse-mode gradient of the core's {task.title}",
        ours=Entry("jaxqr", found["seconds"], found["first_call"], accuracy, note=note),
        limits=[Limit(found["seconds"] / found["fit"], 2, "times the fit's time")],
    )


def compilations(setting: Setting) -> Row:
    report, _ = setting.ask("compilations")
    error = max(abs(each["slope"] - 1) for each in report.values())
    # 300 slopes, each with a standard error of about 0.08.
    accuracy = Accuracy(error, 0.02, "from the true slope, on average")
    counts = {name: each["counts"] for name, each in report.items()}
    note = "; ".join(f"{name}: {sum(each.values())} programs" for name, each in counts.items())
    seconds = sum(each["seconds"] for each in report.values())
    return Row(
        "compilations",
        "100 fits with 100 sizes from 200 to 400, by rq and by cqr",
        ours=Entry("jaxqr", seconds, accuracy=accuracy, note=note),
        limits=[
            Limit(max(each.values()), 3, f"compilations of any one program of {name}")
            for name, each in counts.items()
        ],
    )
