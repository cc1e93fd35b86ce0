"""Data for examples."""

from importlib.resources import files

import pandas as pd


def engel() -> pd.DataFrame:
    """Yearly `income` and `foodexp` of 235 Belgian working-class households, in francs.

    The data are Ernst Engel's (1857), as used by Koenker and Bassett (1982), "Robust tests for
    heteroscedasticity based on regression quantiles", Econometrica 50, 43–61. They are in the
    public domain; this copy comes from statsmodels.

    >>> engel().shape
    (235, 2)
    """
    with files(__name__).joinpath("engel.csv").open("rb") as file:
        return pd.read_csv(file)
