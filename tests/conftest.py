import os
from importlib.metadata import version

# What runs must not hang on the clock. tests/runtime runs the same code compiled.
os.environ.setdefault("JAXQR_COMPILE", "never")
os.environ.setdefault("MPLBACKEND", "Agg")
# Compiling is most of the suite's time. LLVM's optimisations double it, and XLA's newer
# code generator adds half. Run `XLA_FLAGS= pytest` to have both, as users of the core do.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    )
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Test processes share one GPU, where there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest
from hypothesis import settings

import jaxqr.core.numerics.traced  # noqa: F401  (lets JAX see into problems that tests pass to jit)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    """Float64 for tests that call the core directly. The front must do without it."""
    with jax.enable_x64(True):
        yield
