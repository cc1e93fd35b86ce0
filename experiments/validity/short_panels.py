"""Do intervals allow for the bias of short panels, and what does that cost where there is none?"""

import numpy as np
from running import HIGH, LOW, coverage, generator, marked, refused, show
from scipy import stats

import jaxqr

LEVELS, LEAST, MOST_GROWTH = [0.1, 0.25, 0.5, 0.75, 0.9], 0.90, 1.25
LAWS = {"normal": stats.norm(), "exponential": stats.expon(-1), "gamma": stats.gamma(3, -1.5, 0.5)}
# The units' lengths, in turn, and the rows in all.
PANELS = {
    "3": ([3], 3000),
    "5": ([5], 3000),
    "10": ([10], 3000),
    "20": ([20], 3000),
    "2 to 14": (range(2, 15), 3000),
    "3, and a tenth with 73": ([3] * 9 + [73], 3000),
    "8, on 24,000 rows": ([8], 24_000),
}


def replicate(panel, law, growth, stream):
    """The errors' spread is 1 + `growth` x. By level, the first four columns of `intervals`, and
    then the length of the interval that makes no allowance."""
    (lengths, n), rng = PANELS[panel], generator(panel, law, stream)
    firm = np.repeat(np.arange(n), np.resize(lengths, n))[:n]
    x, errors = rng.uniform(0, 2, n), LAWS[law].rvs(n, random_state=rng)
    y = rng.normal(size=n)[firm] + (1 + growth * x) * errors
    fit = jaxqr.rq("y ~ x | firm", {"y": y, "x": x, "firm": firm}, LEVELS)
    found = fit.tidy()[["estimate", "std_error", "conf_low", "conf_high"]]
    return np.column_stack([found, 2 * stats.t.isf(0.025, fit.df.loc["x"]) * fit.bse.loc["x"]])


def short_panels(run, options):
    def cell(k, spreading, equal):
        if refused(equal[:, k]) == 1:
            return "none"
        rates = [coverage(spreading[law][:, k], LAWS[law].ppf(LEVELS[k])) for law in LAWS]
        growth = np.median((equal[:, k, HIGH] - equal[:, k, LOW]) / equal[:, k, -1])
        return f"{marked(min(rates), LEAST, 1)} ({marked(growth, 0, MOST_GROWTH)})"

    def row(panel):
        times = 0.1 if PANELS[panel][1] < 10_000 else 0.03
        spreading = {law: run(replicate, panel, law, 1, times=times) for law in LAWS}
        equal = np.vstack([run(replicate, panel, law, 0, times=times / 5) for law in LAWS])
        return [panel, *(cell(k, spreading, equal) for k in range(len(LEVELS)))]

    title = "Least coverage over the errors' laws (growth of intervals with equal spreads)"
    show(title, ["rows a unit", *(f"τ = {tau}" for tau in LEVELS)], map(row, PANELS))
