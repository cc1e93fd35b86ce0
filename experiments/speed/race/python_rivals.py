"""Python's sides of the fitting tasks, each called for its coefficients alone."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from race.tasks import read_data

# Imported once, before the sides' processes are forked.
MODULES = ["pyqreg", "pyfixest", "sklearn.linear_model", "statsmodels.api", "threadpoolctl"]
Fit = Callable[[float], np.ndarray]


def pyqreg(Z: np.ndarray, y: np.ndarray, preprocess: bool, threads: int | None = None) -> Fit:
    from pyqreg import QuantReg
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    # `fit` would add a covariance.
    model = QuantReg(y, np.asfortranarray(Z))
    if preprocess:
        return partial(model.fit_preproc_ipm, rng=np.random.default_rng(0))
    return model.fit_ipm


def pyfixest(Z: np.ndarray, y: np.ndarray) -> Fit:
    from pyfixest.estimation.quantreg.quantreg_ import Quantreg

    # `pyfixest.quantreg` would add a formula and a covariance. Its "pfn" keeps every row.
    return lambda tau: Quantreg.fit_qreg_fn(None, Z, y[:, None], tau)[0].ravel()


def statsmodels(Z: np.ndarray, y: np.ndarray) -> Fit:
    from statsmodels.api import QuantReg

    model = QuantReg(y, Z)
    return lambda tau: model.fit(tau, vcov="iid").params


def sklearn(Z: np.ndarray, y: np.ndarray) -> Fit:
    from sklearn.linear_model import QuantileRegressor

    model = QuantileRegressor(alpha=0, fit_intercept=False, solver="highs-ipm")
    return lambda tau: model.set_params(quantile=tau).fit(Z, y).coef_


METHODS = {
    "pyqreg2 preproc-ipm": partial(pyqreg, preprocess=True),
    "pyqreg2 preproc-ipm, 1 thread": partial(pyqreg, preprocess=True, threads=1),
    "pyqreg2 ipm": partial(pyqreg, preprocess=False),
    "pyfixest": pyfixest,
    "statsmodels": statsmodels,
    "scikit-learn": sklearn,
}


def serve(method: str, folder: Path, pipe: Connection) -> None:
    """Prepare `method`, then run it whenever asked. It replies in seconds or with an error."""
    warnings.simplefilter("ignore")
    try:
        task, X, y = read_data(folder)
        fit = METHODS[method](np.column_stack([np.ones(task.n), X]), y)
        pipe.send("0 0")
        while pipe.recv():
            start, cpu = time.perf_counter(), time.process_time()
            answer = np.concatenate([fit(tau) for tau in task.taus])
            seconds = f"{time.perf_counter() - start} {time.process_time() - cpu}"
            answer.tofile(folder / "answer.bin")
            pipe.send(seconds)
    except Exception as error:  # a rival's failure is a result of the race
        pipe.send(f"{type(error).__name__}: {error}")
