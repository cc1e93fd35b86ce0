"""Derivatives of a solver's answer, by the implicit function theorem.

If F(x, a) = 0 defines x(a), then dx = −(∂F/∂x)⁻¹ (∂F/∂a) da. The rule below is linear in da, so
JAX transposes it for reverse mode; and it evaluates x through itself, so it can be differentiated
again. No solver's iterations are ever differentiated.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

Root = TypeVar("Root")


@contextmanager
def full_precision() -> Iterator[None]:
    """Trace with true float32 products: a GPU's default keeps only ten bits."""
    with jax.default_matmul_precision("highest"):
        yield


def implicit_root(
    condition: Callable[[Root, Any], Root],
    solve_linear: Callable[[Root, Any, Root], Root] | None,
    root: Root,
    args: Any,
    ok: Array,
) -> Root:
    """Give `root`, a zero of `condition(·, args)` found under stop_gradient, its derivatives.

    `solve_linear(root, args, rhs)` solves with ∂condition/∂root; None builds that matrix by
    autodiff. Neither function may close over traced values. Where `ok` is false, the root and its
    derivatives are NaN.
    """

    def solve_densely(root: Root, args: Any, rhs: Root) -> Root:
        flat, unflatten = ravel_pytree(root)
        jacobian = jax.jacfwd(lambda x: ravel_pytree(condition(unflatten(x), args))[0])(flat)
        return unflatten(jnp.linalg.solve(jacobian, ravel_pytree(rhs)[0]))

    @jax.custom_jvp
    def attach(root: Root, args: Any, ok: Array) -> Root:
        return void_unless(ok, root)

    @attach.defjvp
    @full_precision()
    def differentiate(primals: Any, tangents: Any) -> tuple[Root, Root]:
        _, args, ok = primals
        root = attach(*primals)
        _, push = jax.jvp(lambda args: condition(root, args), (args,), (tangents[1],))
        move = (solve_linear or solve_densely)(root, args, push)
        return root, void_unless(ok, jax.tree.map(jnp.negative, move))

    return attach(jax.lax.stop_gradient(root), args, ok)


def void_unless(ok: Array, tree: Root) -> Root:
    """NaN where not `ok`. A product, unlike `where`, makes the derivatives NaN too."""
    return jax.tree.map(lambda leaf: leaf * jnp.where(ok, 1, jnp.nan).astype(leaf.dtype), tree)
