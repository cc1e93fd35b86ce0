"""From the schema to live objects. It mirrors `to_schema`, and nothing is solved again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.core.status import Status
from jaxqr.estimation.penalised.path import Trace
from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.sampling import Sampling
from jaxqr.estimation.solution import Solution
from jaxqr.inference.agreement import AuxTest
from jaxqr.inference.methods import Settings
from jaxqr.inference.resamples import Resamples
from jaxqr.inference.short_panels import Bias
from jaxqr.inference.ties import Ties
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inputs.arrays import ArrayDesign
from jaxqr.inputs.formula.coding import Block
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.factors import Recipe
from jaxqr.inputs.formula.names import Source
from jaxqr.inputs.rows import Rows
from jaxqr.inputs.safe_formula import is_safe_factor
from jaxqr.inputs.sample import Sample
from jaxqr.results.diagnostics import Diagnostics
from jaxqr.results.fit import Fit
from jaxqr.results.layout import Layout
from jaxqr.results.penalised.design import ChosenDesign, on_columns
from jaxqr.results.penalised.model import PenalisedModel
from jaxqr.results.penalised.path import Path, penalised_fit
from jaxqr.results.penalised.selection import Choice
from jaxqr.results.resampling import Bootstrap
from jaxqr.storage.checks import check_shapes, require_trust
from jaxqr.weighting.calibration import Calibration, Information
from jaxqr.weighting.chances import Chances, InverseChance
from jaxqr.weighting.empirical_likelihood import EmpiricalLikelihood
from jaxqr.weighting.moments import MeanMoments, RegressionMoments, StackedMoments
from jaxqr.weighting.steps import Reweighted

Record = dict[str, Any]
_OK = np.int32(Status.OK)


def fit_or_path(record: Record, trusted: bool) -> Fit | Path:
    check_shapes(record)
    if record["kind"] == "path":
        return _path(record["path"], _penalised_model(record, trusted))
    return _fit(record, trusted)


def _fit(record: Record, trusted: bool) -> Fit:
    fit = _estimated(record, trusted) if record["penalty"] is None else _penalised(record, trusted)
    if record["draws"]:
        fit.assessment.own_draws = draws_of(record["draws"]).resamples
    if inference := record["inference"]:
        fit.assessment.method, fit.assessment.ties = inference["method"], Ties(**inference["ties"])
        fit.assessment.uncertainty = _inference(inference, fit.coefficients)
    if record["information_test"]:
        fit.aux_test = AuxTest(**record["information_test"])
    if record["diagnostics"]:
        fit.diagnostics = diagnostics_of(record["diagnostics"])
    return fit


def _estimated(record: Record, trusted: bool) -> Fit:
    sample, problem, results = _problem(record, trusted)
    estimate = _estimate(record["estimate"], results)
    estimate = estimate._replace(effects=(record["effects"] or {}).get("values"))
    solution = _solution(problem, estimate, record["estimate"]["centred"])
    return Fit(sample, solution, Settings(**record["standard_errors"]), record["by_level"])


def _penalised(record: Record, trusted: bool) -> Fit:
    model = _penalised_model(record, trusted)
    parts = [model] if model.problem.composite else map(model.at_level, model.problem.taus)
    choices = [
        Choice(_trace(choice["chosen"]), choice["rule"], _path(choice["path"], part))
        for choice, part in zip(record["choices"], parts, strict=True)
    ]
    return penalised_fit(model, choices, record["by_level"])


def _penalised_model(record: Record, trusted: bool) -> PenalisedModel:
    sample, problem, results = _problem(record, trusted)
    penalty, settings = Penalty(**record["penalty"]), Settings(**record["standard_errors"])
    sample = on_columns(sample, np.ones_like(penalty.free))
    return PenalisedModel(sample, problem, penalty, results, settings)


def _problem(record: Record, trusted: bool) -> tuple[Sample, Problem, tuple]:
    model, data, sampling = record["model"], record["data"], record["sampling"]
    design: Any = design_of(record["design"], trusted)
    if (selected := record["design"]["selected"]) is not None:
        design = ChosenDesign(design, selected)
    weights = sampling["weights"]
    rows = Rows(
        kept=slice(None) if data["used"] is None else data["used"],
        weights=weights,
        sampling=_sampling(sampling),
        missing=data["missing"],
        weightless=data["weightless"],
        excluded=data["excluded"],
        observed=data.get("observed"),
    )
    steps = record["weighting"]
    sample = Sample(
        data["X"],
        data["y"],
        rows._replace(incomplete=data.get("incomplete", rows.incomplete)),
        data["labels"],
        design,
        data["regressor"],
        notes=tuple(record["notes"]),
        theta_names=tuple(name for step in steps for name in step.get("names", ())),
        after_selection=selected is not None,
        reweighting=tuple(step["label"] for step in steps if "label" in step),
        incomplete_labels=data.get("incomplete_labels"),
    )
    pairs = [_STEPS[step["step"]](step) for step in steps]
    problem = sample.problem(
        model["levels"],
        (record.get("effects") or {}).get("codes"),
        bandwidth=model["bandwidth"],
        steps=tuple(step for step, _ in pairs),
        level_weights=model["level_weights"],
        composite=model["composite"],
        smoothing=model["smoothing"],
        kernel=model["kernel"],
        left_censored=model.get("left_censored", False),
    )
    return sample, problem, tuple(result for _, result in pairs)


def _sampling(sampling: Record) -> Sampling:
    replicates = sampling["replicates"] or {}
    return Sampling(
        clusters=sampling["clusters"],
        strata=sampling["strata"],
        absent=sampling["absent_units"],
        periods=sampling.get("periods"),
        crossed=sampling["second_clusters"],
        cells=sampling["intersections"],
        replicates=replicates.get("factors"),
        scales=replicates.get("scales"),
        about_estimate=bool(replicates.get("about_estimate")),
        units=replicates.get("units"),
        df=sampling["df"],
    )


def _estimate(record: Record, results: tuple) -> Estimate:
    return Estimate(
        coefficients=record["coefficients"],
        weights=record["weights"],
        bandwidth=np.float64(record["bandwidth"]),
        scale=np.float64(record["residual_scale"]),
        unique=record["unique"],
        status=_OK,
        steps=results,
        smoothing_shifts=record["smoothing_shifts"],
    )


def _solution(problem: Problem, estimate: Estimate, centred: Record | None) -> Solution:
    solution = Solution(problem, estimate)
    if centred is None:
        return solution
    staged = solution.staged
    centre, _, level = staged.coordinates
    move = problem.split(estimate.coefficients)[1] @ (centre - centred["x"])
    intercepts = centred["intercepts"] + move + (centred["y"] - level)
    coefficients = problem.join(intercepts, problem.split(staged.estimate.coefficients)[1])
    solution.staged = staged._replace(estimate=staged.estimate._replace(coefficients=coefficients))
    return solution


def _path(record: Record, model: PenalisedModel) -> Path:
    path = object.__new__(Path)
    path._model, path._trace, path._validated = model, _trace(record), None
    if validation := record["cross_validation"]:
        table = {name: validation[name] for name in ("loss", "std_error")}
        path._validated = validation["folds"], pd.DataFrame(table, path._index)
    return path


def _trace(record: Record) -> Trace:
    return Trace(*map(record.__getitem__, ("strengths", "intercepts", "slopes", "l1", "bandwidth")))


# The columns of X


def design_of(record: Record, trusted: bool) -> Any:
    if record["formula"] is None:
        return ArrayDesign(
            record["response"], record["terms"], record["intercept"], record["named"]
        )
    return FormulaDesign(
        formula=record["formula"],
        response=record["response"],
        terms=record["terms"],
        intercept=record["intercept"],
        groups=record["columns_of_terms"],
        recipes=[_factor(factor, trusted) for factor in record["factors"]],
        response_block=_product(record["response_product"]),
        blocks=list(map(_product, record["products"])),
        omitted=dict(record["omitted"]),
        multiples=record["omitted_multiples"],
        notes=record["notes"],
        absorbed=record["absorbed"],
    )


def _factor(record: Record, trusted: bool) -> Recipe:
    code, sources = record["expression"], []
    for origin, what, attributes, role in record["inputs"]:
        sources.append(Source(origin=origin, what=what, attributes=tuple(attributes), role=role))
    if not (trusted or is_safe_factor(code, sources)):
        require_trust(trusted, f"the term {record['name']!r:.80}, outside the safe formulas")
    return Recipe(
        name=record["name"],
        code=code,
        sources=sources,
        kinds=record["column_types"],
        states=record["learned"],
        levels=record["levels"],
        row_wise=record["row_wise"],
    )


def _product(parts: list[list[Any]]) -> Block:
    return [
        (number, slice(coding or None, None) if isinstance(coding, int) else coding)
        for number, coding in parts
    ]


# Steps from weights to weights


def _inverse_chance(step: Record) -> tuple[InverseChance, Chances]:
    solution = Chances(**step["solution"], status=_OK)
    return InverseChance(step["design"], step["outcome"], step["target"]), solution


def _function(step: Record) -> tuple[Any, Reweighted]:
    from jaxqr.weighting.custom import freeze  # which imports JAX

    solution = Reweighted(step["solution"]["weights"], _OK)
    return freeze(step["function"], step["columns"], step["rows"]), solution


def _empirical_likelihood(step: Record) -> tuple[EmpiricalLikelihood, Calibration]:
    parts, data = zip(*map(_moments, step["moments"]), strict=True)
    sizes = tuple(moments["parameters"] for moments in step["moments"])
    information = Information(
        StackedMoments(parts, sizes, step["distinct"] and tuple(step["distinct"])),
        data,
        step["theta"],
        independent_root=step["independent_root"],
        shared_root=step["shared_root"],
        shared_rows=step["shared_rows"],
        effective_rows=_array(step["effective_rows"]),
        free=tuple(step["unknown"]),
        adjusted=step["adjusted"],
    )
    solution = {name: np.asarray(part) for name, part in step["solution"].items()}
    return EmpiricalLikelihood(information), Calibration(**solution, status=_OK)


def _moments(record: Record) -> tuple[Any, Any]:
    if record["of"] == "means":
        return MeanMoments(), (record["values"], record["members"])
    if record["of"] == "regression":
        data = record["instruments"], record["design"], record["response"]
        return RegressionMoments(record["family"]), data
    from jaxqr.weighting.frozen import FrozenMoments  # which imports JAX

    columns = record["columns"]
    return FrozenMoments(record["function"], tuple(record["shape"]), list(columns)), columns


# Inference


def _inference(record: Record, coefficients: np.ndarray) -> Uncertainty:
    return Uncertainty(
        coefficients=coefficients,
        reasons=record["reasons"],
        loadings=record["loadings"],
        inner_covariance=record["covariance"],
        unit_df=record["unit_df"],
        density_df=record["density_df"],
        units=record["units"],
        hotelling=record["hotelling"],
        draws=record["percentiles_of"],
        bias=record["bias"] and Bias(**record["bias"]),
        unknown_bias=record["unknown_bias"],
    )


def draws_of(record: Record) -> Bootstrap:
    resamples = Resamples(
        Draws(record["coefficients"], record["status"], record["out_of_reach"]),
        record["scheme"],
        record["scheme_asked_for"],
        record["unit"],
        record["estimate"],
        record["too_few_clusters"],
    )
    layout = Layout(record["terms"], record["levels"], record["composite"], record["by_level"])
    return Bootstrap(resamples, layout)


def diagnostics_of(record: Record) -> Diagnostics:
    return Diagnostics(
        test=AuxTest(**record["test"]),
        nobs=record["rows"],
        effective_rows=record["effective_rows"],
        largest_weight=record["largest_weight"],
        variance_ratio=record["variance_ratio"],
        notes=record["notes"],
        exact=tuple(record["exact"]),
    )


def _array(value: Any) -> np.ndarray | None:
    return None if value is None else np.asarray(value)


_STEPS: dict[str, Callable[[Record], tuple]] = {
    "empirical likelihood": _empirical_likelihood,
    "inverse chance": _inverse_chance,
    "function": _function,
}
