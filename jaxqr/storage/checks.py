"""What a record must satisfy before anything is built on it."""

from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError


def require_trust(trusted: bool, what: str) -> None:
    if not trusted:
        raise JaxqrError(
            f"the file holds {what}, which could run any code; if you trust where it came from, "
            f"open it with jaxqr.load(path, trusted=True)"
        )


def check_shapes(record: dict[str, Any]) -> None:
    """Of a fit or a path. Later steps size their arrays by these numbers, unchecked."""
    data, design, model = record["data"], record["design"], record["model"]
    (rows, columns), levels = data["X"].shape, len(model["levels"])
    selected, drawn = design["selected"], rows + len(data.get("incomplete", ()))
    found = {
        "y": (data["y"].shape, (rows,)),
        "row labels": (len(data["labels"]), rows),
        "terms": (len(design["terms"]) if selected is None else selected.sum(), columns),
    }
    if (estimate := record.get("estimate")) is not None:
        size = levels + columns if model["composite"] else levels * (columns + design["intercept"])
        found["coefficients"] = estimate["coefficients"].shape, (size,)
        found["fitted weights"] = estimate["weights"].shape, (drawn,)
        if inference := record["inference"]:
            found["loadings"] = inference["loadings"].shape, (size, len(inference["covariance"]))
    for name, (shape, wanted) in found.items():
        if shape != wanted:
            raise ValueError(f"the size of its {name} is {shape}, and not {wanted}")

    sampling, effects = record["sampling"], record.get("effects") or {}
    names = "clusters", "second_clusters", "intersections", "strata", "periods"
    groupings = [*map(sampling.get, names), (sampling["replicates"] or {}).get("units")]
    for codes, size in [*((each, drawn) for each in groupings), (effects.get("codes"), rows)]:
        if codes is None:
            continue
        if np.shape(codes) != (size,) or not 0 <= codes.min() <= codes.max() < size:
            raise ValueError("its groups are not coded from 0, with one code a row")
