"""The covariance of the outside estimates, from what was published and what the sample shows.

Each is kept as a root: a matrix L, with a row for each coordinate of θ, whose L L' it is.
"""

import math

import numpy as np

from jaxqr.auxiliary.source import RANK_TOLERANCE, Conditions, Source
from jaxqr.core.el import solve_el
from jaxqr.errors import JaxqrError
from jaxqr.weighting.moments import RegressionMoments

# Errors printed to two digits are off by up to 5%, which the root of this must dwarf.
_LEAST_EIGENVALUE = 0.01
_UNIFORM_VARIANCE = 1 / 12


def outside_roots(
    sources: list[Source], parts: list[Conditions], shares: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Of the estimates from other rows, and of those from rows that include ours."""
    parts = [
        part.pooled(shares, source.nobs) if math.isfinite(source.nobs) else part
        for source, part in zip(sources, parts, strict=True)
    ]
    starts = np.cumsum([0, *(part.theta.size for part in parts)])
    surveys: dict[str | int, list[int]] = {}
    for place, source in enumerate(sources):
        surveys.setdefault(place if source.survey is None else source.survey, []).append(place)

    blocks: dict[bool, list[np.ndarray]] = {False: [], True: []}
    for name, places in surveys.items():
        members, own = [sources[j] for j in places], [parts[j] for j in places]
        like_theirs = _tilted(members, own, shares)
        roots = [
            _widened(_own_root(source, part, like_theirs), part.spans)
            for source, part in zip(members, own, strict=True)
        ]
        states = {(r is None, bool(s.includes_sample)) for r, s in zip(roots, members, strict=True)}
        if len(states) > 1:
            raise JaxqrError(
                f"the sources of survey {name!r} differ in includes_sample, or only some of them "
                f"state a precision; give each its nobs, se or cov, and the same includes_sample"
            )
        if stated := [root for root in roots if root is not None]:
            joint = stated if len(stated) == 1 else _correlated(stated, own, like_theirs)
            block = np.zeros((starts[-1], joint[0].shape[1]))
            for j, root in zip(places, joint, strict=True):
                block[starts[j] : starts[j + 1]] = root
            blocks[states.pop()[1]].append(block)
    independent, shared = (_narrowed(np.hstack(each)) if each else None for each in blocks.values())
    return independent, shared


def _tilted(sources: list[Source], parts: list[Conditions], shares: np.ndarray) -> np.ndarray:
    """The shares under which our rows meet θ, where `nobs` says that they stand in for others.

    A share's variance follows its size, and a skewed mean's too. So these show how the outside rows
    varied better than the sample does as it stands.
    """
    counted = [
        g
        for source, part in zip(sources, parts, strict=True)
        if math.isfinite(source.nobs) and part.root is None
        if (g := part.values()).shape[1] == part.theta.size
    ]
    with np.errstate(all="ignore"):
        found = solve_el(np.hstack(counted), shares) if counted else None
    return shares if found is None or found.status else found.weights


def _own_root(source: Source, part: Conditions, shares: np.ndarray) -> np.ndarray | None:
    if source.includes_sample and source.nobs < len(shares):
        raise JaxqrError(
            f"the {source.nobs:g} outside rows cannot include the sample's {len(shares)}; "
            f"correct nobs, or drop includes_sample"
        )
    counted = math.isfinite(source.nobs)
    if part.root is not None or not (counted or part.errors is not None):
        return part.root
    root = part.root_from_rows(shares, source.nobs if counted else 1) * ~part.free[:, None]
    if part.errors is None:
        return root
    # Published errors lack their correlations, so the sample lends its own.
    sizes = np.linalg.norm(root, axis=1)
    errors = np.where(np.isnan(part.errors), sizes * counted, part.errors)
    correlations = root * _ratio(np.ones(len(sizes)), sizes)[:, None]
    if isinstance(part.moments, RegressionMoments):
        correlations = _away_from_singular(correlations)
    return _narrowed(errors[:, None] * np.hstack([correlations, np.diag(sizes == 0)]))


def _away_from_singular(root: np.ndarray) -> np.ndarray:
    """A root of the same correlations, with no eigenvalue much under `_LEAST_EIGENVALUE`.

    Beside a regressor such as the year, intercept and slope are almost perfectly correlated. The
    line's height would then seem precise, though it is a small difference of rounded figures.
    """
    variances, axes = np.linalg.eigh(root @ root.T)
    raised = axes * np.sqrt(np.maximum(variances, _LEAST_EIGENVALUE))
    return raised * (np.linalg.norm(root, axis=1) / np.linalg.norm(raised, axis=1))[:, None]


def _widened(root: np.ndarray | None, spans: np.ndarray | None) -> np.ndarray | None:
    """With independent errors that are uniform over the `spans`."""
    if spans is None or not spans.any():
        return root
    uniform = np.diag(spans * math.sqrt(_UNIFORM_VARIANCE))
    return uniform if root is None else _narrowed(np.hstack([root, uniform]))


def _correlated(
    roots: list[np.ndarray], parts: list[Conditions], shares: np.ndarray
) -> list[np.ndarray]:
    """Roots with common columns. Each keeps its covariance, and the sample correlates them."""
    influences = np.hstack([part.influences(shares) * ~part.free for part in parts])
    joint = _narrowed(influences.T)
    blocks = np.split(joint, np.cumsum([len(root) for root in roots])[:-1])
    return [_turned(*each) for each in zip(roots, blocks, strict=True)]


def _turned(root: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The root of the same covariance that is nearest to `like`: a Procrustes rotation."""
    # Both are whitened alike, so that the result does not depend on the regressors' origins.
    scale = _ratio(np.ones(len(like)), np.linalg.norm(like, axis=1))[:, None]
    axes, spreads, _ = np.linalg.svd(like * scale, full_matrices=False)
    kept = spreads > RANK_TOLERANCE * spreads[0]
    whitening = (axes[:, kept] / spreads[kept]).T * scale.T
    left, _, right = np.linalg.svd((whitening @ root).T @ (whitening @ like), full_matrices=False)
    return root @ left @ right


def _narrowed(root: np.ndarray) -> np.ndarray:
    """The triangular root of the same covariance.

    Other roots are turned as rounding decides, so a seed's draws would differ between machines.
    """
    uncertain = root.any(axis=1)
    if not uncertain.any():
        return np.zeros((len(root), 1))
    factor = np.asarray(np.linalg.qr(root[uncertain].T, mode="r"))
    narrow = np.zeros((len(root), len(factor)))
    narrow[uncertain] = factor.T * np.copysign(1, factor.diagonal())
    return narrow


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
