"""What `train` and `resume` share: joining other processes, and ending with the right status."""

import contextlib
import functools
import ipaddress
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from purejaxrl.cli.startup import prepare_jax
from purejaxrl.core.errors import UsageError

_SLURM_VARIABLES = ("SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


class Cluster(NamedTuple):
    """The arguments of `jax.distributed.initialize`, and the number of processes."""

    arguments: dict[str, Any]
    processes: int


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options for several processes. The command gets them as `cluster`, or None."""

    @click.option("--coordinator", metavar="HOST:PORT", help="Where process 0 listens.")
    @click.option("--processes", metavar="N", type=click.IntRange(min=1), help="Processes in all.")
    @click.option("--process-id", metavar="I", type=click.IntRange(min=0), help="This one, from 0.")
    @click.option("--slurm", is_flag=True, help="Take those three from srun.")
    @functools.wraps(command)
    def gathered(
        coordinator: str | None,
        processes: int | None,
        process_id: int | None,
        slurm: bool,
        **rest: Any,
    ) -> Any:
        given = [value is not None for value in (coordinator, processes, process_id)]
        if slurm and any(given):
            raise UsageError("--slurm replaces --coordinator, --processes and --process-id.")
        if any(given) and not all(given):
            raise UsageError("--coordinator, --processes and --process-id go together: give all.")
        cluster = _from_slurm() if slurm else None
        if coordinator is not None and processes is not None and process_id is not None:
            cluster = _explicit(coordinator, processes, process_id)
        return command(cluster=cluster, **rest)

    return gathered


@contextlib.contextmanager
def jax_started(runs: int, cluster: Cluster | None) -> Iterator[None]:
    """Start JAX for a job of so many runs, and turn the ways it can stop into exit statuses."""
    import jax

    from purejaxrl.runs.hosts import RunError

    prepare_jax(-(-runs // cluster.processes) if cluster else runs)
    if cluster:
        # That service would take SIGTERM away from the handler that writes a checkpoint.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(**cluster.arguments)
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except RunError as error:
        click.echo(f"Error: {error}", err=True)
        if cluster:  # An ordinary exit would wait for processes that may be gone.
            sys.stdout.flush()
            os._exit(1)
        sys.exit(1)


def _explicit(coordinator: str, processes: int, process_id: int) -> Cluster:
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UsageError(
            f"--coordinator must be HOST:PORT, such as node1:7777, not {coordinator!r}."
        )
    if process_id >= processes:
        raise UsageError(f"--process-id must be below --processes ({processes}), not {process_id}.")
    arguments = {
        "coordinator_address": coordinator,
        "num_processes": processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
    }
    # JAX would listen on every interface, even for a run that stays on this machine.
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback:
            arguments["coordinator_bind_address"] = coordinator
    return Cluster(arguments, processes)


def _from_slurm() -> Cluster:
    for name in _SLURM_VARIABLES:
        if name not in os.environ:
            raise UsageError(
                f"--slurm needs {name}, which is not set. Start the command with srun."
            )
    return Cluster({"cluster_detection_method": "slurm"}, int(os.environ["SLURM_NTASKS"]))
