"""The default standard errors as docs/methods/sandwich.md states them, with no code of jaxqr's."""

import numpy as np
from scipy import optimize, stats
from scipy.linalg import inv

KERNEL = stats.logistic


def errors_and_df(X, y, w, taus, intercepts, slopes, h=0, a=1, clusters=None, g=None, tilt=None):
    """Of the intercepts and the slopes of one line. `tilt` is 1 + λ'g."""
    (n, p), K, centre = X.shape, len(taus), w @ X
    t, density_df = influences(X - centre, y - X @ slopes, w, taus, intercepts, h, a * np.ones(K))
    same = np.eye(n) if clusters is None else 1.0 * (np.unique(clusters)[:, None] == clusters)
    if g is not None:
        R = g @ inv(g.T @ (g * (w / tilt)[:, None])) / tilt[:, None]
        left_out = np.sum(R * (same.T @ same @ (w[:, None] * g)), axis=1).clip(0, 0.9)
        t = (t - w[:, None] * g @ R.T @ t) / (1 - left_out)[:, None]
    totals, unit_df = same @ t, np.full(K + p, n - p - 1)
    if clusters is not None:
        Z = np.sqrt(w)[:, None] * np.column_stack([np.ones(n), X - centre])
        alpha, P = (Z @ inv(Z.T @ Z))[:, [0] * K + list(range(1, p + 1))], Z @ inv(Z.T @ Z) @ Z.T
        together, apart = (
            np.minimum(same @ (alpha * (part @ alpha)) / (same @ alpha**2), 0.9)
            for part in (P * (same.T @ same), np.diag(P.diagonal()))
        )
        totals = totals * (1 - apart) / (1 - together)
        unit_df = np.minimum(kish(same @ (w[:, None] * alpha**2)) - 1, len(same) - 1)
    V, unit_df = totals.T @ totals, np.minimum(unit_df, 3 * kish(totals**2))
    c = np.block([[np.eye(K), -np.tile(centre, (K, 1))], [np.zeros((p, K)), np.eye(p)]])
    parts = c**2 * V.diagonal()
    df = np.minimum(*(parts.sum(axis=1) / (parts @ (1 / each)) for each in (unit_df, density_df)))
    return np.sqrt(np.diag(c @ V @ c.T)), np.maximum(df, 1)


def kish(values):
    return values.sum(axis=0) ** 2 / (values**2).sum(axis=0)


def influences(X, shared, w, taus, reported, h, a):
    n, K = len(X), len(taus)
    z = np.concatenate([np.tile(np.eye(K), (n, 1, 1)), np.tile(X[:, None], (1, K, 1))], axis=2)
    wa, b = w[:, None] * a, reported
    if h and K > 1:
        b = optimize.newton(
            lambda b: w @ KERNEL.cdf((b - shared[:, None]) / h) - taus, b, tol=1e-13
        )
    r = shared[:, None] - b

    def gram(values):
        return np.einsum("ik,ikp,ikq->pq", values, z, z)

    def quadratic(matrix):
        return np.einsum("ikp,pq,ikq->ik", z, matrix, z)

    if h:
        psi, c = taus - KERNEL.cdf(-r / h), wa * KERNEL.pdf(r / h)
        C, o = (a * psi).T @ (wa * psi), c * quadratic(inv(gram(c))) * (K == 1)
    else:
        o = abs(r) < 1e-9
        psi, C = (taus - (r < 0)) * ~o, np.minimum.outer(taus, taus) - np.outer(taus, taus)
        d = -inv(gram(wa * o)) @ np.einsum("ik,ikp->p", wa * psi, z)
        psi, C = psi + o * np.clip(z @ d, taus - 1, taus), C * np.outer(a, a)
    s, M = np.einsum("ik,ikp->ip", wa * psi, z), np.einsum("i,kl,ikp,ilq->pq", w**2, C, z, z)
    L = np.linalg.cholesky(M)
    ratios, U = np.linalg.eigh(inv(L) @ s.T @ s @ inv(L).T)
    s = s @ (L @ U * np.maximum(1, ratios**-0.5) @ U.T @ inv(L)).T

    q, distances, u = stats.norm.ppf(taus), abs(r[:, K // 2]), 1
    sigma = np.quantile(distances[distances > 1e-9], 0.5, method="inverted_cdf")
    H = gram(wa * stats.norm.pdf(q) * stats.norm.ppf(0.75) / sigma)
    if K == 1:
        A = gram(wa)
        m = np.sqrt(1 + 1.2**2 * quadratic(inv(A) @ M @ inv(A)) / stats.norm.pdf(q) ** 2)
        u = m * np.exp(q**2 * (1 / m**2 - 1) / 2)
    for _ in range(8):
        v, last = quadratic(inv(H) @ M @ inv(H)), H
        window = np.sqrt(h**2 + 1.2**2 * v / KERNEL.var()) if h else 1.2 * np.sqrt(v)
        height = (1 - o) * (KERNEL if h else stats.norm).pdf(r / window)
        f = u * (height + o * (w @ height) / (w @ (1 - o))) / window
        H = gram(wa * f) + 1e-3 * last
        if np.linalg.norm(np.linalg.eigvals(inv(last) @ H) - 1) <= 0.1:
            break

    t, F = s @ inv(H), (wa * f).sum(axis=1)
    slope_df = kish(F[:, None] * ((X - F @ X / F.sum()) @ inv(H)[K:, K:]) ** 2)
    if not h or K == 1:
        return t, np.append(kish(wa * f), slope_df)
    rows, r = kish(w), shared[:, None] - reported
    ends = taus + 1.96 * np.sqrt(taus * (1 - taus) / rows) * np.array([[-1], [1]])
    low, high = ends.clip(0.5 / rows, 1 - 0.5 / rows)
    spacing = np.quantile(shared, [low, high], weights=w, method="inverted_cdf")
    own = w[:, None] * (taus - (r < 0)) * (abs(r) > 1e-9) * np.diff(spacing, axis=0) / (high - low)
    t[:, :K] = own - t[:, K:] @ (H[K:, :K] / H.diagonal()[:K])
    return t, np.append(rows * (high - low), slope_df)
