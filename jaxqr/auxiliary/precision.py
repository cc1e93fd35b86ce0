"""The covariance of the outside estimates, from what was published and what the sample shows.

Each is kept as a root: a matrix L, with a row for each coordinate of θ, whose L L' it is.
A compiled study traces this, for sources that share no survey.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxqr.auxiliary.source import RANK_TOLERANCE, Conditions, Source
from jaxqr.core.el import solve_el
from jaxqr.core.numerics import eager, namespace
from jaxqr.errors import JaxqrError
from jaxqr.weighting.moments import RegressionMoments

# Chosen by simulation. Its root is twice the 5% by which an error printed to two digits may be off.
_LEAST_EIGENVALUE = 0.01
_UNIFORM_VARIANCE = 1 / 12


def outside_roots(
    sources: Sequence[Source], parts: list[Conditions], shares: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Of the estimates from other rows, and of those from rows that include ours."""
    parts = [
        part.pooled(shares, source.nobs) if source.counted else part
        for source, part in zip(sources, parts, strict=True)
    ]
    xp, starts = namespace(shares), np.cumsum([0, *(part.theta.size for part in parts)])
    surveys: dict[str | int, list[int]] = {}
    for place, source in enumerate(sources):
        surveys.setdefault(place if source.survey is None else source.survey, []).append(place)

    blocks: dict[bool, list[np.ndarray]] = {False: [], True: []}
    for name, places in surveys.items():
        members, own = [sources[j] for j in places], [parts[j] for j in places]
        calibrated = _calibrated_shares(members, own, shares)
        roots = [
            _with_uniform_errors(_own_root(source, part, calibrated), part.spans)
            for source, part in zip(members, own, strict=True)
        ]
        states = {(r is None, bool(s.includes_sample)) for r, s in zip(roots, members, strict=True)}
        if len(states) > 1:
            raise JaxqrError(
                f"the sources of survey {name!r} differ in includes_sample, or only some of them "
                f"state a precision; give each its nobs, se or cov, and the same includes_sample"
            )
        if stated := [root for root in roots if root is not None]:
            joint = stated if len(stated) == 1 else _correlated(stated, own, calibrated)
            block = xp.zeros((starts[-1], joint[0].shape[1]))
            for j, root in zip(places, joint, strict=True):
                block = xp.overwrite(block, slice(starts[j], starts[j + 1]), root)
            blocks[states.pop()[1]].append(block)
    independent, shared = (
        _triangular_root(xp.hstack(each)) if each else None for each in blocks.values()
    )
    return independent, shared


def _calibrated_shares(
    sources: list[Source], parts: list[Conditions], shares: np.ndarray
) -> np.ndarray:
    """The shares under which our rows meet θ, where `nobs` says that they stand in for others.

    A share's variance follows its size, and a skewed mean's too. So these show how the outside rows
    varied better than the sample does as it stands.
    """
    counted = [
        g
        for source, part in zip(sources, parts, strict=True)
        if source.counted and part.root is None
        if (g := part.values()).shape[1] == part.theta.size
    ]
    if not counted:
        return shares
    xp = namespace(shares)
    with np.errstate(all="ignore"):
        found = solve_el(xp.hstack(counted), shares)
    return xp.where(found.status == 0, found.weights, shares)


def _own_root(source: Source, part: Conditions, shares: np.ndarray) -> np.ndarray | None:
    xp, counted = namespace(shares), source.counted
    if part.root is not None or not (counted or part.errors is not None):
        return part.root
    root = part.root_from_rows(shares, source.nobs if counted else 1) * ~part.free[:, None]
    if part.errors is None:
        return root
    # Published errors lack their correlations, so the sample lends its own.
    sizes = xp.linalg.norm(root, axis=1)
    errors = xp.where(xp.isnan(part.errors), sizes * counted, part.errors)
    correlations = root * _ratio(np.ones(len(sizes)), sizes)[:, None]
    if isinstance(part.moments, RegressionMoments):
        correlations = _away_from_singular(correlations)
    return _triangular_root(errors[:, None] * xp.hstack([correlations, xp.diag(sizes == 0)]))


def _away_from_singular(root: np.ndarray) -> np.ndarray:
    """A root of the same correlations, with no eigenvalue much under `_LEAST_EIGENVALUE`.

    Beside a regressor such as the year, intercept and slope are almost perfectly correlated. The
    line's height would then seem precise, though it is a small difference of rounded figures.
    """
    xp = namespace(root)
    variances, axes = xp.linalg.eigh(root @ root.T)
    raised = axes * xp.sqrt(xp.maximum(variances, _LEAST_EIGENVALUE))
    return raised * (xp.linalg.norm(root, axis=1) / xp.linalg.norm(raised, axis=1))[:, None]


def _with_uniform_errors(root: np.ndarray | None, spans: np.ndarray | None) -> np.ndarray | None:
    """With independent errors that are uniform over the `spans`."""
    if spans is None or not spans.any():
        return root
    uniform = np.diag(spans * math.sqrt(_UNIFORM_VARIANCE))
    return uniform if root is None else _triangular_root(np.hstack([root, uniform]))


def _correlated(
    roots: list[np.ndarray], parts: list[Conditions], shares: np.ndarray
) -> list[np.ndarray]:
    """Roots with common columns. Each keeps its covariance, and the sample correlates them."""
    influences = np.hstack([part.influences(shares) * ~part.free for part in parts])
    joint = _triangular_root(influences.T)
    blocks = np.split(joint, np.cumsum([len(root) for root in roots])[:-1])
    return [_procrustes_root(*each) for each in zip(roots, blocks, strict=True)]


def _procrustes_root(root: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The root of the same covariance that is nearest to `like`: a Procrustes rotation."""
    # Both are whitened alike, so that the result does not depend on the regressors' origins.
    scale = _ratio(np.ones(len(like)), np.linalg.norm(like, axis=1))[:, None]
    axes, spreads, _ = np.linalg.svd(like * scale, full_matrices=False)
    kept = spreads > RANK_TOLERANCE * spreads[0]
    whitening = (axes[:, kept] / spreads[kept]).T * scale.T
    left, _, right = np.linalg.svd((whitening @ root).T @ (whitening @ like), full_matrices=False)
    return root @ left @ right


def _triangular_root(root: np.ndarray) -> np.ndarray:
    """The triangular root of the same covariance.

    Other roots are turned as rounding decides, so a seed's draws would differ between machines.
    """
    xp, uncertain = namespace(root), root.any(axis=1)
    if xp is not eager:  # a trace cannot leave out the rows of zeros, so they go last
        order = xp.argsort(~uncertain, stable=True)
        return _by_qr(root[order])[xp.argsort(order)]
    if not uncertain.any():
        return np.zeros((len(root), 1))
    factor = _by_qr(root[uncertain])
    narrow = np.zeros((len(root), factor.shape[1]))
    narrow[uncertain] = factor
    return narrow


def _by_qr(root: np.ndarray) -> np.ndarray:
    xp = namespace(root)
    factor = xp.linalg.qr(root.T, mode="r")
    return factor.T * xp.copysign(1, factor.diagonal())


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    xp = namespace(top, bottom)
    return top / xp.where(bottom > 0, bottom, np.inf)
