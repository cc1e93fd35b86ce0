"""`fit_model` on a growth curve and a small neural network, and a bandwidth tuned by its gradient.

It prints what each fit achieves against the truth, and saves a figure.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy import optimize, stats

from jaxqr.core import Status, check_loss, fit_model

TAUS = np.arange(1, 10) / 10
BLUE, ORANGE = "#0072b2", "#d55e00"


def gompertz(params, age):
    return params["limit"] * jnp.exp(-jnp.exp(-params["rate"] * (age - params["turn"])))


def growth_curve(axes, rng, replicates=200):
    """Many samples with t2 errors at once, by `vmap`, beside nonlinear least squares."""
    truth, start = {"limit": 10.0, "rate": 0.6, "turn": 3.0}, {"limit": 8, "rate": 1, "turn": 4}
    age = np.linspace(0, 12, 200)
    ys = np.asarray(gompertz(truth, age)) + 0.5 * rng.standard_t(2, (replicates, len(age)))
    fits = jax.vmap(lambda y: fit_model(gompertz, start, age, y, TAUS, 0.05))(ys)

    def with_bias(age, limit, rate, turn, bias):
        return bias + limit * np.exp(-np.exp(-rate * (age - turn)))

    squares = [optimize.curve_fit(with_bias, age, y, [*truth.values(), 0])[0] for y in ys]
    converged = int((fits.status == Status.OK).sum())
    print(f"Growth curve: {converged} of {replicates} fits converged. Root mean squared errors:")
    for place, (name, value) in enumerate(truth.items()):
        ours = np.sqrt(np.mean((fits.params[name] - value) ** 2))
        theirs = np.sqrt(np.mean((np.array(squares)[:, place] - value) ** 2))
        print(f"  {name}: composite {ours:.3f}, least squares {theirs:.3f}")

    first = jax.tree.map(lambda lanes: lanes[0], fits)
    fitted = gompertz(first.params, age)[:, None] + first.intercepts[::4]
    true = gompertz(truth, age)[:, None] + 0.5 * stats.t(2).ppf(TAUS[::4])
    show(axes, "Gompertz curve, L-BFGS", age, ys[0], fitted, true)


def network(layers, x):
    hidden = x[:, None]
    for weights, bias in layers[:-1]:
        hidden = jnp.tanh(hidden @ weights + bias)
    return hidden @ layers[-1]


def neural_network(axes, rng):
    """Two hidden layers of 16 units, with Cauchy errors."""

    def curve(x):
        return np.sin(2 * x) + x / 2

    x = np.sort(rng.uniform(-3, 3, 500))
    y = curve(x) + 0.15 * rng.standard_cauchy(len(x))
    layers = [(rng.normal(size=(m, 16)) / m**0.5, rng.normal(size=16)) for m in (1, 16)]
    fit = fit_model(
        network,
        [*layers, rng.normal(size=16) / 4],
        *(x, y, TAUS, 0.05),
        optimizer=optax.adam(optax.cosine_decay_schedule(0.01, 6000)),
        penalty=lambda layers: 1e-4 * optax.tree.norm(layers, squared=True),
        tolerance=0.02,
        max_steps=6000,
    )
    fitted = network(fit.params, x)[:, None] + fit.intercepts[::4]
    error = np.sqrt(np.mean((fitted[:, 1] - curve(x)) ** 2))
    print(f"Network: {Status(int(fit.status)).name} after {fit.steps} steps.", end=" ")
    print(f"Root mean squared error of its median: {error:.3f}")
    true = curve(x)[:, None] + 0.15 * stats.cauchy.ppf(TAUS[::4])
    show(axes, "Neural network, Adam", x, y, fitted, true)


def show(axes, title, x, y, fitted, true):
    axes.plot(x, y, ".", color="0.7", markersize=3)
    lines = axes.plot(x, fitted, color=BLUE)[0], axes.plot(x, true, "--", color=ORANGE)[0]
    axes.legend(lines, ["fitted, τ = 0.1, 0.5, 0.9", "true"], loc="upper left")
    axes.set(title=title, xlabel="x", ylabel="y", ylim=(true.min() - 1.5, true.max() + 3))


def tuned_bandwidth(axes, rng):
    """Few rows for their columns at τ = 0.9, where some smoothing lowers the held-out loss."""
    X = rng.standard_normal((5100, 10))
    y = X.sum(axis=1) + rng.standard_normal(len(X))

    def linear(slopes, X):
        return X @ slopes

    @jax.jit
    @jax.value_and_grad
    def held_out(log_bandwidth):
        fit = fit_model(linear, jnp.zeros(10), X[:100], y[:100], 0.9, jnp.exp(log_bandwidth))
        return check_loss(y[100:] - linear(fit.params, X[100:]) - fit.intercepts, 0.9).mean()

    optimizer = optax.adam(optax.linear_schedule(0.3, 0.01, 60), b1=0.5)
    path = [np.float64(np.log(1.0))]
    state = optimizer.init(path[0])
    for _ in range(60):
        update, state = optimizer.update(held_out(path[-1])[1], state)
        path.append(np.float64(path[-1] + update))
    grid = np.linspace(np.log(0.02), np.log(1.2), 60)
    on_grid, on_path = ([held_out(point)[0] for point in points] for points in (grid, path))
    print(
        f"Bandwidth: {np.exp(path[-1]):.3f} by gradient, held-out loss {on_path[-1]:.4f};", end=" "
    )
    print(f"{np.exp(grid[np.argmin(on_grid)]):.3f} on a grid of 60, loss {min(on_grid):.4f}")
    axes.plot(np.exp(grid), on_grid, color="0.5", label="grid")
    axes.plot(np.exp(path), on_path, ".", color=BLUE, label="gradient steps, from 1")
    axes.plot(np.exp(path[-1]), on_path[-1], "*", color=ORANGE, markersize=12, label="the last")
    axes.set(title="Tuning", xscale="log", xlabel="bandwidth", ylabel="held-out check loss")
    axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/any_model.png"))
    out = parser.parse_args().out
    jax.config.update("jax_enable_x64", True)
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, part in zip(
        figure.subplots(1, 3), (growth_curve, neural_network, tuned_bandwidth), strict=True
    ):
        part(axes, np.random.default_rng(0))
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
