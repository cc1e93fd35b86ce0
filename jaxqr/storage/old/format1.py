"""Format 1, in which an object was the tuple ("jaxqr record", its class's name, its fields)."""

from typing import Any

import numpy as np
import pandas as pd

Record = dict[str, Any]
Old = tuple[str, str, dict[str, Any]]


def record_of(old: Old) -> Record:
    _, kind, fields = old
    if kind in ("Fit", "Refit", "EffectsFit", "PenalisedFit"):
        return _fit(kind, fields)
    if kind == "Path":
        model = fields["_model"][2]
        record = _problem(model, model["calibration"], model["theta_names"], model["settings"])
        return record | {"kind": "path", "penalty": model["penalty"][2], "path": _path(old)}
    return _draws(old) if kind == "Bootstrap" else _source(kind, fields)


def _fit(kind: str, fit: Record) -> Record:
    """It held no covariance, and draws only where its standard errors came from them."""
    estimate = fit["estimate"][2]
    record = _problem(fit, estimate["calibration"], fit["_theta_names"], fit["_settings"])
    record |= {
        "kind": "fit",
        "by_level": fit["layout"][2]["several"],
        "estimate": {
            "coefficients": estimate["coefficients"],
            "weights": estimate["weights"],
            "bandwidth": estimate["bandwidth"],
            "residual_scale": estimate["scale"],
            "unique": estimate["unique"],
            "smoothing_shifts": estimate["smoothing_shifts"],
            "centred": None,
        },
        "draws": fit.get("_own_draws") and _draws(fit["_own_draws"]),
        **dict.fromkeys(["effects", "penalty", "choices"]),
        **dict.fromkeys(["inference", "information_test", "diagnostics"]),
    }
    if kind == "Refit":
        record["design"]["selected"] = fit["sample"][2]["design"][2]["chosen"]
    if kind == "EffectsFit":
        record["effects"] = {"codes": fit["_codes"], "values": fit["_effects"]}
    if kind == "PenalisedFit":
        record["penalty"] = fit["_model"][2]["penalty"][2]
        record["choices"] = [
            {"rule": choice["rule"], "chosen": choice["point"][2], "path": _path(choice["path"])}
            for _, _, choice in fit["_choices"]
        ]
    return record


def _problem(owner: Record, calibration: Old | None, names: list[str], settings: Old) -> Record:
    sample, problem = owner["sample"][2], owner["problem"][2]
    rows, survey = sample["rows"][2], problem["survey"][2] if problem.get("survey") else {}
    regressor, information = sample["regressor"], problem["information"]
    replicates = {
        "factors": survey.get("replicates"),
        "scales": survey.get("scales"),
        "about_estimate": bool(survey.get("about_estimate")),
        "units": survey.get("units"),
    }
    return {
        "model": {
            "levels": problem["taus"],
            "composite": problem["composite"],
            "level_weights": problem.get("level_weights"),
            "smoothing": problem["smoothing"],
            "bandwidth": float(problem["bandwidth"]),
            "kernel": problem["kernel"],
        },
        "design": design_of(sample["design"]),
        "data": {
            "X": problem["X"],
            "y": problem["y"],
            "labels": sample["labels"],
            "regressor": None if regressor is None else regressor.reset_index(drop=True),
            "used": None if isinstance(rows["kept"], slice) else rows["kept"],
            "missing": rows["missing"],
            "weightless": rows["weightless"],
            "excluded": 0,
        },
        "sampling": {
            "weights": rows["weights"],
            "clusters": problem["clusters"],
            "second_clusters": survey.get("crossed"),
            "intersections": survey.get("cells"),
            "strata": survey.get("strata"),
            "absent_units": None,  # they were dropped with their rows
            "replicates": None if replicates["factors"] is None else replicates,
            "df": survey.get("df"),
        },
        "weighting": [_calibration(information[2], calibration[2], names)] if calibration else [],
        "notes": list(sample.get("notes", ())),
        "standard_errors": settings[2],
    }


def _path(old: Old) -> Record:
    path, validation = old[2], None
    if path["_validated"] is not None:
        folds, table = path["_validated"]
        validation = {"folds": folds} | {name: table[name].to_numpy() for name in table}
    return path["_trace"][2] | {"cross_validation": validation}


def design_of(old: Old) -> Record:
    _, kind, design = old
    if kind == "ChosenDesign":
        return design_of(design["whole"])
    record = {name: design[name] for name in ("response", "terms", "intercept")}
    if kind == "ArrayDesign":
        return record | {"selected": None, "formula": None, "named": design["named"]}
    return record | {
        "selected": None,
        "formula": design["formula"],
        "columns_of_terms": design["groups"],
        "factors": list(map(_factor, design["recipes"])),
        "response_product": _product(design["response_block"]),
        "products": list(map(_product, design["blocks"])),
        "omitted": list(map(list, design.get("omitted", {}).items())),
        "omitted_multiples": design.get("multiples"),
        "absorbed": design.get("absorbed"),
        "notes": design.get("notes", []),
    }


def _factor(recipe: Record) -> Record:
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
        "row_wise": recipe["row_wise"],
    }


def _product(block: list[tuple[int, Any]]) -> list[list[Any]]:
    return [
        [number, int(coding.start or 0) if isinstance(coding, slice) else coding]
        for number, coding in block
    ]


def _calibration(information: Record, solved: Record, names: list[str]) -> Record:
    stack = information["moments"][2]
    same = "theta", "independent_root", "shared_root", "shared_rows", "effective_rows", "adjusted"
    solution = "weights", "theta", "multiplier", "shift", "statistic", "rows"
    return {name: information[name] for name in same} | {
        "step": "empirical likelihood",
        "moments": list(map(_moments, stack["parts"], information["data"], stack["sizes"])),
        "distinct": stack.get("kept") and list(stack["kept"]),
        "names": names,
        "unknown": list(information["free"]),
        "solution": {name: solved[name] for name in solution},
    }


def _moments(old: Old, data: Any, size: int) -> Record:
    _, kind, fields = old
    if kind == "MeanMoments":
        return {"of": "means", "parameters": size, "values": data[0], "members": data[1]}
    if kind == "RegressionMoments":
        rows = dict(zip(("instruments", "design", "response"), data, strict=True))
        return {"of": "regression", "parameters": size, "family": fields["family"]} | rows
    function, shape, names = fields["arguments"]
    record = {"of": "function", "parameters": size, "function": function, "shape": list(shape)}
    return record | {"columns": {name: data[name] for name in names}}


def _draws(old: Old) -> Record:
    draws = old[2]
    layout, estimate = draws["_layout"][2], draws["_coefficients"]
    return draws["raw"][2] | {
        "kind": "draws",
        "terms": layout["terms"],
        "levels": layout["taus"],
        "composite": layout["composite"],
        "by_level": layout["several"],
        "estimate": estimate,
        "scheme": draws["scheme"],
        "scheme_asked_for": draws["_asked_for"],
        "unit": "clusters" if draws["_clustered"] else "rows",
        "too_few_clusters": draws.get("_unsupported", np.zeros(len(estimate), bool)),
    }


def _source(kind: str, source: Record) -> Record:
    """An attribute that was never set is absent, and so takes its argument's default."""

    def given(*names: str) -> Record:
        names = (*names, "includes_sample", "survey")
        exact = source["nobs"] == np.inf and kind != "ExternalRegression"
        nobs = source.get("subgroup_rows") or source["nobs"]
        nobs = None if exact and not source["includes_sample"] else nobs
        return {name: source[name] for name in names if name in source} | {"nobs": nobs}

    if kind == "KnownMeans":
        arguments = given("means", "by", "se", "cov", "population", "percent")
        return {"kind": "known means", "arguments": arguments}
    if kind == "KnownQuantiles":
        return {"kind": "known quantiles", "arguments": given("column", "quantiles", "by", "se")}
    if kind == "Moments":
        theta = source["theta"]
        theta = pd.Series(theta, source["names"]) if theta.ndim == 1 else theta
        own = {"start" if source["unknown"] else "theta": theta, "columns": source["_columns"]}
        return {"kind": "moments", "arguments": given("g", "cov") | own}
    arguments = given("formula", "cov", "family", "exposure")
    if source.get("family") == "quantile":
        arguments["tau"] = source["tau"]
    for name in ("coef", "se"):
        if (values := source.get(name)) is not None:
            arguments[name] = values.to_dict() if source["_named"] else values.tolist()
    outside = source["_design"] and {
        "design": design_of(source["_design"]),
        "root": source["_root"],
        "columns": source["_columns"],
        "fingerprints": source.get("_rows"),
    }
    return {"kind": "external regression", "arguments": arguments, "outside_fit": outside}
