"""The rows that time whole processes: the paper's study, and a short script."""

import csv
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from race import checks
from race.numpy_study import TAUS
from race.process import Failed
from race.results import Accuracy, Entry, Limit, Row
from race.setting import Setting

HERE = Path(__file__).parent
README = HERE.parents[2] / "README.md"
REPLICATES, RIVAL_REPLICATES, SMALL_REPLICATES = 500, 10, 2
SCRIPTS = {
    "jaxqr": "import jaxqr\nprint(jaxqr.rq('foodexp ~ income', jaxqr.datasets.engel()).summary())",
    "statsmodels": (
        "import statsmodels.formula.api as smf\nfrom statsmodels.datasets import engel\n"
        "print(smf.quantreg('foodexp ~ income', engel.load_pandas().data).fit(q=0.5).summary())"
    ),
}
ENGEL_SLOPE = 0.5601806  # R's quantreg


def study(exact: bool, setting: Setting) -> Row:
    name, method = ("study-exact", "exact") if exact else ("study", "smoothed")
    row = Row(name, f"the paper's study, {method}, whole process, no cache")
    if setting.ours:
        row.ours = _our_study("paper_as_published" if exact else "paper", setting)
        if row.ours.counts and not setting.gpu:
            row.limits.append(Limit(row.ours.peak_bytes / 2**30, 2, "GiB"))
        elif row.ours.counts and not exact:
            row.limits.append(Limit(row.ours.seconds, 15, "s, with a bar meant for an H100"))
    if setting.rivals:
        row.bar = 15 if exact else 50
        command = setting.rscript, HERE / "study.R"
        setting.r_study = setting.r_study or _scaled("quantreg fnb, exact", command, setting)
        row.rivals = [setting.r_study]
        if not exact:
            command = sys.executable, HERE / "numpy_study.py"
            row.others = [_scaled("NumPy, smoothed", command, setting)]
    return row


def _our_study(config: str, setting: Setting) -> Entry:
    out = Path(tempfile.mkdtemp(dir=setting.folder), "study")
    replicates = SMALL_REPLICATES if setting.small else REPLICATES
    options = "--out", out, "--replicates", replicates
    try:
        process = setting.run(sys.executable, "-m", "jaxqr", "simulate", config, *options)
    except Failed as failure:
        return Entry("jaxqr", failure=str(failure))
    with (out / "table.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    coverage = [float(cell["cp"]) for cell in table]
    note = f"coverage {min(coverage):.3f} to {max(coverage):.3f}"
    accuracy = _against_theory(table, replicates)
    used = {"cpu_seconds": process.cpu_seconds, "peak_bytes": process.peak_bytes}
    return Entry("jaxqr", process.seconds, accuracy=accuracy, note=note, **used)


def _against_theory(table: list[dict], replicates: int) -> Accuracy:
    """CQR's MSE against its asymptotic value, which samples this small exceed by up to a half."""
    laws = {"normal": stats.norm, "t2": stats.t(2)}
    theory = [
        checks.variance_factor(TAUS, laws[cell["error"]]) / (1 - 0.6**2) / int(cell["n"])
        for cell in table
    ]
    plain, aided = (
        np.array([float(cell[column]) for cell in table]) for column in ("cqr_mse", "cqrel_mse")
    )
    if len(table) != 6 or (replicates >= REPLICATES and not (aided < plain).all()):
        return Accuracy(np.inf, 0, "(six cells with aided MSE below unaided were expected)")
    factor = np.exp(np.abs(np.log(plain / theory)).max())
    return Accuracy(factor, 1.5 * np.exp(5 / replicates**0.5), "times off asymptotic MSE, at worst")


def _scaled(side: str, command: tuple, setting: Setting) -> Entry:
    """A few replicates a cell, scaled up. What the process spends outside them is not scaled."""
    replicates = SMALL_REPLICATES if setting.small else RIVAL_REPLICATES
    path = setting.folder / "rival_study.json"
    try:
        process = setting.run(*command, replicates, path, OPENBLAS_NUM_THREADS="1")
    except Failed as failure:
        return Entry(side, failure=str(failure))
    report = json.loads(path.read_text())
    factor = 1 if setting.small else REPLICATES / replicates
    seconds = process.seconds + (factor - 1) * report["seconds"]
    accuracy = max(map(_judge_draw, report["samples"]), key=lambda each: each.error)
    if report["solved"] < 0.95:
        accuracy = Accuracy(1 - report["solved"], 0.05, "of the draws unsolved")
    note = f"{replicates} replicates a cell took {report['seconds']:.3g} s on two processes"
    return Entry(side, seconds, accuracy=accuracy, note=note)


def _judge_draw(draw: dict) -> Accuracy:
    X, y, g, w, fit = (np.array(draw[name], float) for name in ("X", "y", "g", "w", "fit"))
    if (missed := np.abs(w @ g).max()) > 1e-6:
        return Accuracy(missed, 1e-6, "off the moments")
    if "bandwidth" in draw:
        distance = checks.smoothed_distance(X, y, TAUS, draw["bandwidth"], fit, w)
        return Accuracy(distance, 1e-2, "standard errors from the optimum")
    return Accuracy(checks.duality_gap(X, y, TAUS, fit, w), 1e-6, "relative duality gap")


def warm_study(exact: bool, setting: Setting) -> Row:
    """The study again in a process that has run it, and its first replicates on the CPU."""

    def run(replicates: int, **variables: str) -> dict:
        options = {"config": "paper_as_published" if exact else "paper", "replicates": replicates}
        (setting.folder / "study.json").write_text(json.dumps(options))
        return setting.ask("study", **variables)[0]

    replicates = SMALL_REPLICATES if setting.small else REPLICATES
    found, again = run(replicates), run(min(replicates, RIVAL_REPLICATES), JAX_PLATFORMS="cpu")
    on_cpu = np.array(again["estimates"], float)
    on_device = np.array(found["estimates"], float)
    apart = np.where(np.isnan(on_cpu) & np.isnan(on_device), 0, np.abs(on_cpu - on_device))
    accuracy = _against_theory(found["table"], replicates)
    return Row(
        "study-exact-warm" if exact else "study-warm",
        f"the paper's study, {'exact' if exact else 'smoothed'}, warm",
        ours=Entry("jaxqr", found["seconds"], found["first_call"], accuracy),
        limits=[
            Limit(found["seconds"], 5 if exact else 0.5, "s, with a bar meant for an H100"),
            Limit(apart.max(), 2e-3, "from the CPU's slopes and intervals"),
        ],
    )


def script(setting: Setting) -> Row:
    row = Row("script", "a whole script: import, fit Engel, print the summary")
    if setting.ours:
        row.ours = _script("jaxqr", setting)
    if setting.rivals:
        row.bar, row.rivals = 1, [_script("statsmodels", setting)]
    return row


def _script(side: str, setting: Setting) -> Entry:
    try:
        runs = [setting.run(sys.executable, "-c", SCRIPTS[side]) for _ in range(3)]
    except Failed as failure:
        return Entry(side, failure=str(failure))
    printed = re.search(r"^\s*income\s+(\d\.\d+)", runs[0].output, re.MULTILINE)
    error = abs(float(printed[1]) - ENGEL_SLOPE) if printed else np.inf
    accuracy = Accuracy(error, 1e-4, "from R's slope, as printed")
    return Entry(side, min(run.seconds for run in runs), accuracy=accuracy)


def readme(setting: Setting) -> Row:
    blocks = re.findall(r"```(?:python|text)\n(.*?)```", README.read_text("utf-8"), re.DOTALL)
    runs = [setting.run(sys.executable, "-c", blocks[0]) for _ in range(3)]
    accuracy = Accuracy(runs[0].output != blocks[1], 0, "differences from the printed result")
    seconds = min(run.seconds for run in runs)
    ours, limit = Entry("jaxqr", seconds, accuracy=accuracy), Limit(seconds, 2.1, "s")
    return Row("readme", "the README's example, whole process", ours=ours, limits=[limit])
