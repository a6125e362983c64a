"""What `train` and `resume` share: starting or joining processes, and the status at the end."""

import contextlib
import gc
import ipaddress
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import click

from purejaxrl.cli.options import option
from purejaxrl.cli.startup import prepare_jax
from purejaxrl.cli.supervisor import supervise
from purejaxrl.core.errors import CannotShare, RunError, UsageError
from purejaxrl.storage.folder import MOST_RUNS

_SLURM_VARIABLES = ("SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_MOST_WORKERS = 1024


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for several processes, which the command passes on to `launch`."""
    for add in (
        click.option("--slurm", is_flag=True, help="Take those three from srun."),
        option("--process-id", "I", click.IntRange(min=0), "This one, from 0."),
        option("--processes", "N", click.IntRange(1, MOST_RUNS), "Processes in all."),
        option("--coordinator", "HOST:PORT", str, "Where process 0 listens."),
        option(
            "--workers",
            "N",
            click.IntRange(0, _MOST_WORKERS),
            "Worker processes on a CPU, at most.  [default: one a core, if the job repays them]",
        ),
    ):
        command = add(command)
    return command


def launch(work: Callable[[], None], runs: int, workers: int | None, **cluster: Any) -> None:
    """Do the work of a job of so many runs, in this process or in workers.

    It always begins here, where the job's mistakes are found and its size is known.
    """
    import jax

    from purejaxrl.runs.machine import available_cores
    from purejaxrl.runs.process import split_cpu
    from purejaxrl.runs.workers import WorkersWanted, offered

    in_cluster = any(value not in (None, False) for value in cluster.values())
    if workers and in_cluster:
        raise UsageError("--workers is for one machine. With --processes, start one for each core.")
    if workers:
        split_cpu(workers, runs=runs)
    with jax_started(runs, **cluster):
        if workers and (backend := jax.default_backend()) != "cpu":
            raise UsageError(f"--workers is for CPUs, and JAX would train on a {backend.upper()}.")
        if workers == 0 or in_cluster or jax.default_backend() != "cpu":
            return work()
        try:
            with offered(insisting=workers is not None):
                return work()
        except WorkersWanted as wanted:
            count = wanted.count
        gc.collect()  # The job's data, which each worker reads for itself.
        try:
            return supervise(work, count, available_cores())
        except CannotShare:
            if workers:
                raise
        return work()


@contextlib.contextmanager
def jax_started(
    runs: int, coordinator: str | None, processes: int | None, process_id: int | None, slurm: bool
) -> Iterator[None]:
    """Start JAX for a job of so many runs, and turn the ways it can stop into exit statuses."""
    import jax

    from purejaxrl.runs.machine import own_gpu

    given = [value is not None for value in (coordinator, processes, process_id)]
    if slurm and any(given):
        raise UsageError("--slurm replaces --coordinator, --processes and --process-id.")
    cluster: dict[str, Any] = {}
    if slurm:
        cluster, processes = {"cluster_detection_method": "slurm"}, _slurm_processes()
        cluster["local_device_ids"] = own_gpu(int(os.environ["SLURM_LOCALID"]))
    elif coordinator is not None and processes is not None and process_id is not None:
        cluster = _explicit_cluster(coordinator, processes, process_id)
        cluster["local_device_ids"] = own_gpu(process_id)
    elif any(given):
        raise UsageError("--coordinator, --processes and --process-id go together: give all.")
    prepare_jax(-(-runs // (processes or 1)))
    if cluster:
        # That service would take SIGTERM away from the handler that writes a checkpoint.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(**cluster)
    try:
        with _ended_by_sigterm():
            yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except RunError as error:
        click.echo(f"Error: {error}", err=True)
        if cluster:  # An ordinary exit would wait for processes that may be gone.
            sys.stdout.flush()
            os._exit(1)
        sys.exit(1)


@contextlib.contextmanager
def _ended_by_sigterm() -> Iterator[None]:
    """While there is nothing to save, end at once. A container's first process would not."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _explicit_cluster(coordinator: str, processes: int, process_id: int) -> dict[str, object]:
    """Return the arguments of `jax.distributed.initialize`."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UsageError(
            f"--coordinator must be HOST:PORT, such as node1:7777, not {coordinator!r}."
        )
    if process_id >= processes:
        raise UsageError(f"--process-id must be below --processes ({processes}), not {process_id}.")
    arguments: dict[str, object] = {
        "coordinator_address": coordinator,
        "num_processes": processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
    }
    # JAX would listen on every interface, even for a run that stays on this machine.
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback:
            arguments["coordinator_bind_address"] = coordinator
    return arguments


def _slurm_processes() -> int:
    if unset := [name for name in _SLURM_VARIABLES if name not in os.environ]:
        raise UsageError(
            f"--slurm needs {unset[0]}, which is not set. Start the command with srun."
        )
    return int(os.environ["SLURM_NTASKS"])
