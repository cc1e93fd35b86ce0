"""The pairs' scores, and the floor under their variance."""

from typing import NamedTuple

from jaxqr.core.kernels import cdf_and_density
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import level_covariance
from jaxqr.inference.induced.pairs import Design, Line, over_levels, rows_where


class Scores(NamedTuple):
    values: Array  # (K, n): w a ψ
    covariance: Array  # (K, K) of a row's a ψ, were the model right
    on_fit: Array | None  # (K, n) from 0 to 1: how far the fit has drawn a pair onto itself


def scores_of(design: Design, line: Line, known: Array | None = None) -> Scores:
    """`known` are the scores (K, n) of weight that the design leaves out."""
    if line.bandwidth is None:
        return _exact(design, line, known)
    found = _smoothed(design, line)
    return (
        found
        if known is None
        else Scores(found.values + known, found.covariance / design.weights.sum(), found.on_fit)
    )


def _exact(design: Design, line: Line, known: Array | None) -> Scores:
    """The pairs on the fit get the scores that balance the others: the dual solution."""
    xp, taus = namespace(design.weights), line.taus[:, None]

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        part, own = design.within(rows), line.within(rows)
        on_fit = own.zeros & (part.weights > 0)[None]
        values = (taus - (own.residuals < 0)) * ~on_fit * own.pair_weights(part)
        values = values if known is None else values + known[:, rows]
        return (part.sums(values),), (values, on_fit)

    (imbalance,), (values, on_fit) = design.in_blocks(in_block)
    rows = rows_where(on_fit.any(axis=0))
    basis = design.within(rows)
    weights = line.pair_weights(basis) * on_fit[:, rows]
    duals = basis.fitted(xp.solve_psd(basis.gram(weights), -imbalance))
    balanced = values[:, rows] + weights * xp.clip(duals, taus - 1, taus)
    values = xp.overwrite(values, (slice(None), rows), balanced)
    return Scores(values, level_covariance(line.taus, line.level_weights), on_fit)


def _smoothed(design: Design, line: Line) -> Scores:
    """At one level, a row is on the fit as far as its leverage in the smoothed loss goes.

    In a composite fit a row spreads over the levels, and none of them draws it in.
    """
    xp, single, width = namespace(design.weights), design.levels == 1, line.bandwidth

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        part = design.within(rows)
        cdf, density = cdf_and_density(
            line.kernel, line.intercepts / width, line.shared[rows] / width
        )
        scores = (line.taus[:, None] - cdf) * line.level_weights[:, None]
        values = scores * part.weights[None]
        return (values @ scores.T,), (values, density * part.weights[None])[: 1 + single]

    (covariance,), (values, *curvatures) = design.in_blocks(in_block)
    if not single:
        return Scores(values, covariance, None)
    curvature = over_levels(curvatures[0])
    rows = rows_where(curvature > tolerances(values.dtype).negligible * curvature.max())
    near, own = design.within(rows), curvature[None, rows]
    leverage = xp.clip(own * near.quadratic(xp.invert_psd(near.gram(own))[0]), 0, 1)
    return Scores(values, covariance, xp.overwrite(0 * values, (slice(None), rows), leverage))


def floored(design: Design, values: Array, expected: Array) -> tuple[Array, Array]:
    """Raise the scores' variance to the `expected` one, in each direction where it falls short.

    A tail has few large scores, and a sample that lacks them also moves the estimate. The result is
    a matrix by which to multiply each row's score, and rows of independent noise for the directions
    in which all scores are 0.
    """
    xp = namespace(values)
    (observed,), _ = design.in_blocks(
        lambda rows: ((design.within(rows).row_gram(values[:, rows]),), ())
    )
    least = tolerances(values.dtype).half_digits
    # Far apart levels of a smoothed fit can have the same scores, and so a singular covariance.
    root = xp.factorise(expected, tolerances(values.dtype).long_rounding * expected.diagonal())
    whitening = xp.invert(root)
    ratios, axes = xp.linalg.eigh(whitening @ observed @ whitening.T)
    back = (root @ axes).T
    factors = xp.where(ratios > least, xp.rsqrt(xp.clip(ratios, least, 1)), 0)
    lacking = rows_where(ratios <= least)
    noise = back[lacking] * (ratios <= least)[lacking, None]
    return whitening.T @ axes @ (factors[:, None] * back), noise
