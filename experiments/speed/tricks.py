"""Each hand-made routine against the library call that could replace it, compiled and warm.

    python experiments/speed/tricks.py

The sizes are those at which the study and large fits use them.
"""

import timeit

import jax
import jax.numpy as jnp
import numpy as np

from jaxqr.core.numerics import noise, traced
from jaxqr.runtime.compiled import compiler_options


def seconds(function, *arguments):
    program = jax.jit(function).lower(*arguments).compile(compiler_options(one_core=True))
    return min(timeit.repeat(lambda: jax.block_until_ready(program(*arguments)), number=5)) / 5


def contests():
    rng, rows = np.random.default_rng(0), np.arange(100_000)
    yield (
        "SplitMix64, 10⁵ numbers",
        lambda seed: noise.uniforms(seed, rows),
        lambda seed: jax.random.uniform(jax.random.key(seed), rows.shape),
        [np.uint64(1)],
    )
    yield (
        "sigmoids from K + n exponentials, 30 × 19 × 100",
        jax.vmap(traced.outer_sigmoid),
        jax.vmap(lambda a, b: jax.nn.sigmoid(a[:, None] - b)),
        [rng.normal(size=(30, 19)), rng.normal(size=(30, 100))],
    )
    yield (
        "rows_where, 10⁶ rows",
        lambda mask: traced.rows_where(mask, 16_384)[0],
        lambda mask: jnp.nonzero(mask, size=16_384)[0],
        [rng.random(10**6) < 0.01],
    )
    for lanes, p in [(200, 3), (100, 9), (100, 20), (1, 60)]:
        roots = rng.normal(size=(lanes, p, 2 * p))
        yield (
            f"Gauss–Jordan sweeps, {lanes} × {p} × {p}",
            jax.vmap(lambda matrix: traced._swept(matrix)[0]),
            jax.vmap(traced._by_cholesky),
            [roots @ roots.mT],
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("| routine | ours, µs | the library's, µs | ratio |\n|---|--:|--:|--:|")
    for name, *functions, arguments in contests():
        ours, theirs = (seconds(each, *jax.device_put(arguments)) for each in functions)
        print(f"| {name} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} | {theirs / ours:.1f} |")
