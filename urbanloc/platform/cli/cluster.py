import signal
from typing import Annotated

import typer

command = typer.Typer(no_args_is_help=True)

Cpus = Annotated[int | None, typer.Option(min=0, help="How many CPUs to offer. By default, all.")]
Gpus = Annotated[int | None, typer.Option(min=0, help="How many GPUs to offer. By default, all.")]


@command.command()
def head(
    host: Annotated[str, typer.Option(help="The name or address by which the other nodes reach this machine.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 6379,
    cpus: Cpus = None,
    gpus: Gpus = None,
) -> None:
    """Start a cluster, and run until interrupted. Needs RAY_AUTH_TOKEN."""
    _run(f"{host}:{port}", True, cpus, gpus)


@command.command()
def join(
    address: Annotated[str, typer.Argument(metavar="HOST:PORT", help="The address of the head node.")],
    cpus: Cpus = None,
    gpus: Gpus = None,
    gpu_work_only: Annotated[
        bool, typer.Option("--gpu-work-only", help="Take no other work, so that an autoscaler can remove this node.")
    ] = False,
) -> None:
    """Join a cluster, and run until interrupted. Needs the head's RAY_AUTH_TOKEN."""
    _run(address, False, cpus, gpus, gpu_work_only)


def _run(address: str, is_head: bool, cpus: int | None, gpus: int | None, gpu_work_only: bool = False) -> None:
    from urbanloc.platform.cluster.launcher import run_node

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_node(address, is_head, cpus, gpus, gpu_work_only)
