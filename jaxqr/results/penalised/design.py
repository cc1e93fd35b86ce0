"""Some of a design's columns, however many it has."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.inputs.sample import Sample
from jaxqr.runtime.limits import penalised_width


@dataclass(frozen=True)
class ChosenDesign:
    """New rows come with all the columns of `whole`, and the `chosen` ones are kept."""

    whole: Any
    chosen: np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name == "whole" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.whole, name)

    @property
    def terms(self) -> list[str]:
        return [self.whole.terms[j] for j in np.flatnonzero(self.chosen)]

    def new_rows(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        with penalised_width():
            X, labels = self.whole.new_rows(data)
        return X if self.chosen.all() else X[:, self.chosen], labels


def on_columns(sample: Sample, chosen: np.ndarray) -> Sample:
    design: Any = ChosenDesign(getattr(sample.design, "whole", sample.design), chosen)
    if chosen.all():
        return replace(sample, design=design)
    X = np.ascontiguousarray(sample.X[:, chosen])
    return replace(sample, X=X, design=design, regressor=None, borrowed=False)
