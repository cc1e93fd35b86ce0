"""Imports point one way, and importing jaxqr changes nothing in JAX."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxqr"
# A part may import those on its own line and above.
LAYERS = [
    {"errors", "machine"},
    {"core", "tomlfile", "datasets", "report"},
    {"runtime"},
    {"weighting"},
    {"estimation"},
    {"inference"},
    {"inputs", "auxiliary", "results", "storage", "sample_quantile"},
    {"fitting"},
    {"api", "own_estimator"},
    {"study"},
    {"cli", "sklearn"},
    {"__main__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def imports(module, types_too=True):
    """The modules that one imports anywhere: at its top, in a function or only for types."""
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    if not types_too:
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CH")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def part(module):
    return module.split(".")[1]


def test_every_part_has_a_layer():
    assert set(map(part, MODULES)) == set(HEIGHT)


def test_imports_point_down():
    upward = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imports(module)
        if other in MODULES
        and part(other) != part(module)
        and HEIGHT[part(other)] > HEIGHT[part(module)]
    ]
    assert not upward


def test_no_modules_import_each_other():
    TopologicalSorter(
        {module: set(imports(module, types_too=False)) for module in MODULES}
    ).prepare()


@pytest.mark.parametrize("layer", ["core", "estimation", "runtime", "inference"])
def test_the_numerical_layers_know_nothing_of_frames_files_or_plots(layer):
    used = {name.split(".")[0] for m in MODULES if part(m) == layer for name in imports(m)}
    assert "numpy" in used
    assert not used & {
        "pandas",
        "narwhals",
        "formulaic",
        "matplotlib",
        "pathlib",
        "duckdb",
        "typer",
    }


def test_nothing_imports_private_jax():
    assert not [m for m in MODULES if any(name.startswith("jax._") for name in imports(m))]


def test_importing_everything_changes_no_setting_and_starts_no_backend():
    script = f"""
import importlib, sys
import jaxqr
assert not {{"jax", "numpy", "pandas"}} & set(sys.modules), "import jaxqr is not lazy"
import jax
before = dict(jax.config.values)
for name in {list(MODULES)}:
    importlib.import_module(name)
assert {{name: jax.config.values[name] for name in before}} == before
assert "optax" not in sys.modules
# JAX refuses this once an array has been made.
jax.config.update("jax_num_cpu_devices", 3)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
