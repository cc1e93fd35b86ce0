import os

os.environ.setdefault("MPLBACKEND", "Agg")
# Test processes share one GPU, where there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    """Float64 for tests that call the core directly. The front must do without it."""
    with jax.enable_x64(True):
        yield
