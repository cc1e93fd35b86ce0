"""The `jaxqr` command. Its modules import JAX only inside a command, so `--help` is quick."""

import gc
import io
import sys
from typing import Annotated

import typer

from jaxqr import JaxqrError, __version__
from jaxqr.cli.cache import keep_compiled_programs
from jaxqr.cli.fit import fit
from jaxqr.cli.simulate import simulate
from jaxqr.report.text import for_terminal

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(fit)
app.command()(simulate)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxqr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Quantile and composite quantile regression, aided by outside information."""


def run(arguments: list[str] | None = None) -> None:
    """Run one command and exit. Bad input ends in one message and the status 1."""
    try:
        app(arguments, prog_name="jaxqr")
    except (JaxqrError, OSError) as error:
        print(f"error: {for_terminal(str(error))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("error: the memory ran out; use fewer rows, columns or levels", file=sys.stderr)
        sys.exit(1)


def main() -> None:
    """The entry point. Unlike `run`, it owns its process and so may change its settings."""
    keep_compiled_programs()
    # Results hold τ and users' names, which a pipe on Windows could not take in its own encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # Importing and tracing make many objects and little garbage. Looking for it, as they go and
    # again at exit, would take a tenth of a short run.
    gc.set_threshold(50_000)
    try:
        run()
    finally:
        gc.freeze()
