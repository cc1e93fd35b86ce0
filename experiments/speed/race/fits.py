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
    row = Row(task.name, task.title)
    if setting.rivals:
        row.bar, row.first_bar = task.bar, task.first_bar
    if setting.ours:
        row.ours, task = _ours(task, X, y, setting, row)
    if setting.rivals:
        if task.bandwidth == "auto":  # jaxqr did not run, so conquer's own rule serves
            task = replace(task, bandwidth=max(((task.p + np.log(task.n)) / task.n) ** 0.4, 0.05))
        theirs = task
        if task.composite:  # no rival smooths one, and none could bootstrap one at this size
            one_level = replace(task, composite=False, taus=(0.9,))
            theirs = one_level if task.draws else replace(task, bandwidth=0.0)
        row.rivals = _rivals(theirs, X, y, setting)
    return row


def _rivals(task: Task, X, y, setting: Setting) -> list[Entry]:
    """With `rival_draws`, the time that those add to the rival's fit is scaled up."""
    if not 0 < task.rival_draws < task.draws:
        return setting.rivals.race(task, X, y, setting.folder)
    fits, some = (
        setting.rivals.race(replace(task, draws=draws), X, y, setting.folder)
        for draws in (0, task.rival_draws)
    )
    fit_seconds = {entry.side: entry.seconds or 0 for entry in fits}
    for entry in some:
        if entry.counts:
            fit = fit_seconds.get(entry.side, 0)
            entry.note = f"{task.rival_draws} draws took {entry.seconds:.3g} s"
            entry.seconds = fit + (entry.seconds - fit) * task.draws / task.rival_draws
            entry.first_call = entry.cpu_seconds = None
    return some


def variant(task: Task, setting: Setting) -> Row:
    """The draws of a fit with a design, with aid or with ties, against the plain fit's draws."""
    task, found = task.shrunk() if setting.small else task, []
    for each in (replace(task, variant=""), task):
        write_data(each, setting.folder)
        found.append(setting.ask("draws_alone")[0])
    plain, own = found
    accuracy = Accuracy(own["off"], 0.3 + setting.small, "off the default standard errors")
    entry = Entry("jaxqr", own["seconds"], accuracy=accuracy, note=own["scheme"])
    limit = Limit(own["seconds"] / plain["seconds"], 2, "times the plain draws' time")
    return Row(task.name, f"{task.title}, without the fit", ours=entry, limits=[limit])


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
    entry.note = ", ".join(filter(None, [entry.note, found.get("scheme")]))
    if task.most_gib and not setting.gpu:
        row.limits.append(Limit(process.peak_bytes / 2**30, task.most_gib, "GiB"))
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
    return Limit(distance, 1e-2 if task.draws else 2e-3, "standard errors from the CPU's slopes")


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
    row = race(TASKS["bootstrap-1e6"], setting)
    if row.ours.counts:
        row.limits.append(Limit(row.ours.seconds, 1, "s, with a bar meant for an H100"))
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


def summary(name: str, n: int, setting: Setting) -> Row:
    """What standard errors add to the fit of the task `name`, on n rows."""
    task = replace(TASKS[name], n=n, p=20)
    task = task.shrunk() if setting.small else task
    X, _ = write_data(task, setting.folder)
    found, _ = setting.ask("summary")
    ratios = np.array(found["errors"][-task.p :]) / checks.slope_errors(X, np.array(task.taus))
    accuracy = Accuracy(abs(ratios.mean() - 1), 0.1 + 5 / task.n**0.5, "off theory's errors")
    return Row(
        f"summary-{name}-{n}",
        f"{task.title}, and its summary",
        ours=Entry("jaxqr", found["seconds"], found["first_call"], accuracy),
        limits=[Limit(found["seconds"] / found["fit"], 2, "times the fit's time")],
    )
