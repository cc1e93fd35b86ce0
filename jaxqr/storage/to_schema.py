"""From live objects to the schema. `from_schema` mirrors this module, function by function."""

from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.known import KnownTable
from jaxqr.auxiliary.means import KnownMeans
from jaxqr.auxiliary.quantiles import KnownQuantiles
from jaxqr.auxiliary.regression import ExternalRegression
from jaxqr.estimation.penalised.path import Trace
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Staged
from jaxqr.inference.methods import Settings
from jaxqr.inference.ties import Ties
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inputs.arrays import ArrayDesign
from jaxqr.inputs.formula.coding import Block
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.factors import Recipe
from jaxqr.inputs.rows import Rows
from jaxqr.inputs.sample import Sample
from jaxqr.results.diagnostics import Diagnostics
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.design import ChosenDesign
from jaxqr.results.penalised.path import Path
from jaxqr.results.resampling import Bootstrap
from jaxqr.weighting.calibration import Calibration, Information
from jaxqr.weighting.chances import InverseChance
from jaxqr.weighting.empirical_likelihood import EmpiricalLikelihood
from jaxqr.weighting.moments import MeanMoments, RegressionMoments, StackedMoments

Record = dict[str, Any]


def describe(stored: Any) -> Record:
    if isinstance(stored, Fit):
        return _fit(stored)
    if isinstance(stored, Path):
        model = stored._model
        weighting = _weighting(model.sample, model.problem, model.steps)
        record = {"kind": "path"} | _problem(model.sample, model.problem, weighting, model.settings)
        return record | {"penalty": model.penalty._asdict(), "path": _path(stored)}
    return _draws(stored) if isinstance(stored, Bootstrap) else _source(stored)


# Fits and paths


def _fit(fit: Fit) -> Record:
    sample, problem, assessment = fit.sample, fit.problem, fit.assessment
    computed = vars(fit) | vars(assessment)  # inference is stored only if it was asked for
    weighting = _weighting(sample, problem, fit.estimate.steps)
    record: Record = {"kind": "fit"} | _problem(sample, problem, weighting, assessment.settings)
    design: Any = sample.design
    record["design"]["selected"] = design.chosen if sample.after_selection else None
    draws = computed.get("own_draws")
    record |= {
        "by_level": fit.layout.several,
        "estimate": _estimate(fit),
        "effects": None,
        "penalty": None,
        "choices": None,
        "inference": None,
        "draws": draws and _draws(Bootstrap(draws, fit.layout)),
        "information_test": _unless_none(lambda test: test._asdict(), computed.get("aux_test")),
        "diagnostics": _unless_none(_diagnostics, computed.get("diagnostics")),
    }
    if "uncertainty" in computed:
        record["inference"] = _inference(assessment.uncertainty, assessment.method, assessment.ties)
    if problem.factor is not None:
        record["effects"] = {"codes": problem.factor[: fit.nobs], "values": fit.estimate.effects}
    if fit.selection is not None:
        record["penalty"] = fit.selection.penalty._asdict()
        record["choices"] = [
            {"rule": choice.rule, "chosen": _trace(choice.point), "path": _path(choice.path)}
            for choice in fit.selection.choices
        ]
    return record


def _problem(
    sample: Sample, problem: Problem, weighting: list[Record], settings: Settings
) -> Record:
    rows, regressor = sample.rows, sample.regressor
    return {
        "model": {
            "levels": problem.taus,
            "composite": problem.composite,
            "level_weights": problem.level_weights,
            "smoothing": problem.smoothing,
            "bandwidth": float(problem.bandwidth),
            "kernel": problem.kernel,
            "left_censored": problem.left_censored,
        },
        "design": _design(sample.design),
        "data": {
            "X": sample.X,
            "y": sample.y,
            "observed": rows.observed,
            "labels": sample.labels,
            "regressor": None if regressor is None else regressor.reset_index(drop=True),
            "used": None if isinstance(rows.kept, slice) else rows.kept,
            "missing": rows.missing,
            "weightless": rows.weightless,
            "excluded": rows.excluded,
            "incomplete": rows.incomplete,
            "incomplete_labels": sample.incomplete_labels,
        },
        "sampling": _sampling(rows, problem),
        "weighting": weighting,
        "notes": list(sample.notes),
        "standard_errors": settings._asdict(),
    }


def _sampling(rows: Rows, problem: Problem) -> Record:
    sampling = problem.sampling
    replicates = {
        "factors": sampling.replicates,
        "scales": sampling.scales,
        "about_estimate": bool(sampling.about_estimate),
        "units": sampling.units,
    }
    return {
        "weights": rows.weights,
        "clusters": sampling.clusters,
        "second_clusters": sampling.crossed,
        "intersections": sampling.cells,
        "strata": sampling.strata,
        "absent_units": sampling.absent,
        "periods": sampling.periods,
        "replicates": None if sampling.replicates is None else replicates,
        "df": _unless_none(float, sampling.df),
    }


def _estimate(fit: Fit) -> Record:
    estimate = fit.estimate
    return {
        "coefficients": estimate.coefficients,
        "weights": estimate.weights,
        "bandwidth": float(estimate.bandwidth),
        "residual_scale": float(estimate.scale),
        "unique": estimate.unique,
        "smoothing_shifts": np.asarray(estimate.smoothing_shifts),
        "centred": _unless_none(_centred, vars(fit.solution).get("staged")),
    }


def _centred(staged: Staged) -> Record:
    """The intercepts about a central x and y.

    Those about a distant origin are too coarsely rounded to show which rows lie on the fit.
    """
    centre, _, level = staged.coordinates
    intercepts = staged.problem.split(staged.estimate.coefficients)[0]
    return {"x": centre, "y": float(level), "intercepts": intercepts}


def _path(path: Path) -> Record:
    validation = None
    if path._validated is not None:
        folds, table = path._validated
        validation = {"folds": folds} | {name: table[name].to_numpy() for name in table}
    return _trace(path._trace) | {"cross_validation": validation}


def _trace(trace: Trace) -> Record:
    return {
        "strengths": trace.strengths,
        "intercepts": trace.intercepts,
        "slopes": trace.slopes,
        "l1": trace.l1,
        "bandwidth": float(trace.bandwidth),
    }


# The columns of X


def _design(design: FormulaDesign | ArrayDesign | ChosenDesign) -> Record:
    whole = design.whole if isinstance(design, ChosenDesign) else design
    record = {"response": whole.response, "terms": whole.terms, "intercept": whole.intercept}
    if isinstance(whole, ArrayDesign):
        return record | {"selected": None, "formula": None, "named": whole.named}
    return record | {
        "selected": None,
        "formula": whole.formula,
        "columns_of_terms": whole.groups,
        "factors": list(map(_factor, whole.recipes)),
        "response_product": _product(whole.response_block),
        "products": list(map(_product, whole.blocks)),
        "omitted": list(map(list, whole.omitted.items())),
        "omitted_multiples": whole.multiples,
        "absorbed": whole.absorbed,
        "notes": whole.notes,
    }


def _factor(recipe: Recipe) -> Record:
    return {
        "name": recipe["name"],
        "expression": recipe["code"],
        "inputs": [
            [source["origin"], source["what"], list(source["attributes"]), source["role"]]
            for source in recipe["sources"]
        ],
        "column_types": recipe["kinds"],
        "learned": recipe["states"],
        "levels": recipe["levels"],
        "row_wise": bool(recipe["row_wise"]),
    }


def _product(block: Block) -> list[list[Any]]:
    """Factors by number, each with its contrasts or with how many leading columns it loses."""
    return [
        [number, int(coding.start or 0) if isinstance(coding, slice) else coding]
        for number, coding in block
    ]


# Steps from weights to weights


def _weighting(sample: Sample, problem: Problem, results: tuple[Any, ...]) -> list[Record]:
    labels, records = iter(sample.reweighting), []
    for step, result in zip(problem.steps, results, strict=True):
        if isinstance(step, EmpiricalLikelihood):
            records.append(_empirical_likelihood(step.information, result, sample.theta_names))
        else:
            records.append(_reweighting(step, result) | {"label": next(labels)})
    return records


def _reweighting(step: Any, result: Any) -> Record:
    if isinstance(step, InverseChance):
        logit = {"design": step.design, "outcome": step.outcome, "target": step.target}
        solution = {"weights": result.weights, "coefficients": result.coefficients}
        return {"step": "inverse chance", "solution": solution} | logit
    given = {"function": step.function.source, "columns": step.columns, "rows": step.rows}
    return {"step": "function", "solution": {"weights": result.weights}} | given


def _empirical_likelihood(
    information: Information, solved: Calibration, names: tuple[str, ...]
) -> Record:
    stack = information.moments
    assert isinstance(stack, StackedMoments)
    return {
        "step": "empirical likelihood",
        "moments": list(map(_moments, stack.parts, information.data, stack.sizes)),
        "distinct": _unless_none(list, stack.kept),
        "names": list(names),
        "theta": information.theta,
        "unknown": list(information.free),
        "independent_root": information.independent_root,
        "shared_root": information.shared_root,
        "shared_rows": information.shared_rows,
        "effective_rows": _unless_none(float, information.effective_rows),
        "adjusted": information.adjusted,
        "solution": {
            "weights": solved.weights,
            "theta": solved.theta,
            "multiplier": solved.multiplier,
            "shift": solved.shift,
            "statistic": float(solved.statistic),
            "rows": float(solved.rows),
        },
    }


def _moments(moments: Any, data: Any, size: int) -> Record:
    if isinstance(moments, MeanMoments):
        return {"of": "means", "parameters": size, "values": data[0], "members": data[1]}
    if isinstance(moments, RegressionMoments):
        rows = dict(zip(("instruments", "design", "response"), data, strict=True))
        return {"of": "regression", "parameters": size, "family": moments.family} | rows
    function, shape, names = moments.arguments
    record = {"of": "function", "parameters": size, "function": function, "shape": list(shape)}
    return record | {"columns": {name: data[name] for name in names}}


# Inference


def _inference(found: Uncertainty, method: str, ties: Ties) -> Record:
    return {
        "method": method,
        "ties": ties._asdict(),
        "reasons": found.reasons,
        "loadings": found.loadings,
        "covariance": found.inner_covariance,
        "unit_df": found.unit_df,
        "density_df": found.density_df,
        "units": found.units,
        "hotelling": found.hotelling,
        "percentiles_of": found.draws,
        "bias": found.bias and found.bias._asdict(),
        "unknown_bias": found.unknown_bias,
    }


def _draws(draws: Bootstrap) -> Record:
    layout, found = draws.layout, draws.resamples
    return {
        "kind": "draws",
        "terms": layout.terms,
        "levels": layout.taus,
        "composite": layout.composite,
        "by_level": layout.several,
        "estimate": found.coefficients,
        "coefficients": found.raw.coefficients,
        "status": found.raw.status,
        "out_of_reach": found.raw.out_of_reach,
        "scheme": found.scheme,
        "scheme_asked_for": found.asked_for,
        "unit": found.unit,
        "too_few_clusters": found.unsupported,
    }


def _diagnostics(found: Diagnostics) -> Record:
    return {
        "test": found.test._asdict(),
        "rows": found.nobs,
        "effective_rows": float(found.effective_rows),
        "largest_weight": float(found.largest_weight),
        "variance_ratio": found.variance_ratio,
        "notes": found.notes,
        "exact": list(found.exact),
    }


# Sources of information, as the arguments that make them


def _source(source: Any) -> Record:
    nobs = getattr(source, "subgroup_rows", None) or source.nobs
    cov = source.cov if isinstance(source.cov, pd.DataFrame | None) else np.asarray(source.cov)
    exact = source.nobs == np.inf and not isinstance(source, ExternalRegression)
    given = {
        "nobs": None if exact and not source.includes_sample else nobs,
        "includes_sample": bool(source.includes_sample),
        "survey": source.survey,
    }
    if isinstance(source, KnownTable):
        given["by"] = source.by
    if isinstance(source, KnownQuantiles):
        given |= {"column": source.column, "quantiles": source.quantiles, "se": source.se or None}
        return {"kind": "known quantiles", "arguments": given}
    given["cov"] = cov
    if isinstance(source, KnownMeans):
        given |= {"means": source.means, "se": source.se or None}
        given |= {"population": source.population, "percent": source.percent}
        return {"kind": "known means", "arguments": given}
    if isinstance(source, ExternalRegression):
        return _regression(source, given)
    theta = pd.Series(source.theta, source.names) if source.theta.ndim == 1 else source.theta
    given |= {"g": source.g, "start" if source.unknown else "theta": theta}
    return {"kind": "moments", "arguments": given | {"columns": source._columns}}


def _regression(source: ExternalRegression, given: Record) -> Record:
    def listed(values: pd.Series) -> Any:
        return values.to_dict() if source._named else values.tolist()

    given |= {
        "formula": source.formula,
        "coef": listed(source.coef),
        "se": _unless_none(listed, source.se),
        "family": source.family,
        "tau": source.tau if source.family == "quantile" else None,
        "exposure": source.exposure,
    }
    outside = source._design and {
        "design": _design(source._design),
        "root": source._root,
        "columns": source._columns,
        "fingerprints": source._rows,
    }
    return {"kind": "external regression", "arguments": given, "outside_fit": outside}


def _unless_none(convert: Any, value: Any) -> Any:
    return None if value is None else convert(value)
