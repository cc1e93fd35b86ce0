"""`jaxqr simulate`: run a Monte Carlo study from a TOML file."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from jaxqr.errors import JaxqrError
from jaxqr.machine import cores


def simulate(
    config: Annotated[
        str,
        Argument(help="A TOML file, or a shipped study: paper, efficiency, zou_yuan, ..."),
    ],
    out: Annotated[
        Path | None,
        Option(help="The folder to save in and resume from. Default: one under results/."),
    ] = None,
    replicates: Annotated[int | None, Option(help="Replicates per cell.")] = None,
    bootstrap: Annotated[int | None, Option(help="Bootstrap draws per replicate.")] = None,
    seed: Annotated[int | None, Option(help="The seed of all random numbers.")] = None,
    chunk: Annotated[
        int | None, Option(min=1, help="Replicates between saves. It does not change the results.")
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other tasks of a SLURM job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Without such a job: where process 0 listens.")
    ] = None,
    processes: Annotated[int | None, Option(min=1, help="With --coordinator: how many.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="With --coordinator: which one.")] = None,
) -> None:
    """Run a Monte Carlo study, or resume it. Options replace the file's values."""
    from jaxqr.study.config import find, read

    path = find(config)
    checked = read(path, replicates, bootstrap, seed)
    _one_host_device_a_core()
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        _join(coordinator, processes, process_id)

    import jax

    from jaxqr.study.configured import plan
    from jaxqr.study.runner import run_study
    from jaxqr.study.store import digest

    study = plan(checked)
    # Other settings get another folder, so that the default is never refused.
    folder = out or Path("results", f"{path.stem}-{digest(study.settings)[:8]}")
    try:
        results = run_study(study, checked.replicates, folder, chunk, progress=True)
    except KeyboardInterrupt:
        print(f"Stopped. Finished work is in {folder}; the same command resumes.", file=sys.stderr)
        raise Exit(130) from None
    if jax.process_index() == 0:
        print(results)
        reused = results.record["reused"]
        note = f", from which {reused:,} replicates were reused" if reused else ""
        print(f"Monte Carlo standard errors in brackets. Saved in {folder}{note}.", file=sys.stderr)


def _one_host_device_a_core() -> None:
    """Replicates are too small for XLA to spread one over cores, so each core takes its own."""
    if "jax" in sys.modules or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores()))


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    import jax

    if (coordinator, processes, process_id) == (None, None, None):
        try:
            jax.distributed.initialize()
        except ValueError:
            raise JaxqrError(
                "--distributed found no SLURM job; start it with srun, or give "
                "--coordinator, --processes and --process-id"
            ) from None
        return
    if coordinator is None or processes is None or process_id is None:
        raise JaxqrError("--coordinator, --processes and --process-id go together; give all three")
    if process_id >= processes:
        raise JaxqrError(f"--process-id counts from 0, so it must be below {processes}")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise JaxqrError(f"--coordinator is '{coordinator}'; write it as HOST:PORT")
    # Told less, JAX would listen on every interface and probe for a cluster.
    jax.distributed.initialize(
        coordinator_address=coordinator,
        coordinator_bind_address=coordinator,
        num_processes=processes,
        process_id=process_id,
        cluster_detection_method="deactivate",
    )
