"""A large `C(firm)` within the limit on columns: solved as effects, and reported as dummies."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxqr.estimation.driver import Solution, restore
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inputs.sample import Sample
from jaxqr.results.fit import Fit
from jaxqr.results.layout import Layout
from jaxqr.results.uncertainty import Settings


def _dummy_columns(sample: Any) -> tuple[int, int]:
    """Where the factor's columns begin, and how many there are."""
    design = sample.absorption.with_dummies
    own = design.groups[design.recipes[sample.design.absorbed]["name"]]
    return design.terms.index(own[0]), len(own)


def with_dummies(sample: Sample) -> Sample:
    """The sample of the formula as it was written."""
    assert sample.absorption is not None
    (codes, _, design), (first, count), (n, p) = (
        sample.absorption,
        _dummy_columns(sample),
        sample.X.shape,
    )
    assert design is not None
    X = np.zeros((n, p + count))
    X[:, :first], X[:, first + count :] = sample.X[:, :first], sample.X[:, first:]
    rows = np.flatnonzero(codes >= design.intercept)
    X[rows, first + codes[rows] - design.intercept] = 1
    return replace(sample, X=X, design=design, absorption=None)


class DummyFit(Fit):
    """An ordinary fit, whose matrix of dummies is built only once something needs it."""

    def __init__(
        self,
        sample: Sample,
        problem: Problem,
        found: Estimate,
        effects: np.ndarray,
        leeway: np.ndarray,
        settings: Settings,
        several: bool,
    ) -> None:
        """`found` holds the other coefficients, and `problem` their columns."""
        assert sample.absorption is not None and sample.absorption.with_dummies is not None  # noqa: PT018
        design, first = sample.absorption.with_dummies, _dummy_columns(sample)[0]
        intercepts, slopes = problem.split(found.coefficients)
        # The standard errors count on a vertex, with a row on the fit for every coefficient.
        effects = np.broadcast_to(effects - leeway, (len(intercepts), effects.shape[1]))
        if design.intercept:
            intercepts, effects = intercepts + effects[:, 0], effects[:, 1:] - effects[:, :1]
        slopes = np.hstack([slopes[:, :first], effects, slopes[:, first:]])
        self._short = sample, replace(problem, intercept=design.intercept)
        self.estimate = found._replace(
            coefficients=self._short[1].join(intercepts, slopes),
            unique=found.unique & ~leeway.any(axis=1),
        )
        terms = ["Intercept"] * (design.intercept and not problem.composite) + design.terms
        self.layout = Layout(terms, problem.taus, problem.composite, several)
        self._settings, self._theta_names = settings, []

    @cached_property
    def sample(self) -> Sample:  # type: ignore[override]
        return with_dummies(self._short[0])

    @cached_property
    def problem(self) -> Problem:  # type: ignore[override]
        return replace(self._short[1], X=self.sample.X)

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        return restore(self.problem, self.estimate)
