"""The rows' influences on a quantile fit, with densities by induced smoothing.

A pair (i, k) is row i at level k, with the design row z = (e_k, x_i) and the weight w_i a_k. To
first order the estimate's error is the sum over rows of H⁻¹ Σ_k w_i a_k z ψ_ik, where ψ is the
score and H = Σ w a f z z'. docs/methods/sandwich.md has every equation.

    pairs        the design, and the levels that share a set of slopes
    scores       ψ, and the floor under its variance
    density      f and H
    influences   the product of the two, and how noisy H is
    effects      the same beside the effects of a large factor
    censored     the same where censored rows are redistributed
"""
