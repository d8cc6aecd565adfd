"""The flags that say which devices and hosts a run uses."""

import argparse

from sakiko_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares `--mesh`, and the flags that `join_hosts` reads."""
    group = parser.add_argument_group("devices")
    group.add_argument("--mesh", metavar="ARMS,DATA,MODEL", help="devices along each axis")
    group.add_argument("--pod", action="store_true", help="join the other hosts of a Cloud TPU pod")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or name the first host yourself")
    group.add_argument("--processes", type=int, help="with --coordinator: how many there are")
    group.add_argument("--process-id", type=int, help="with --coordinator: this one, from 0")


def join_hosts(args: argparse.Namespace) -> None:
    """Starts JAX's distributed runtime, if the flags ask for it.

    Call it before anything else starts a JAX backend.

    Raises:
      InputError: If only some of `--coordinator`, `--processes` and `--process-id` are given.
    """
    import jax

    cluster = args.coordinator, args.processes, args.process_id
    if args.pod:
        jax.distributed.initialize()
    elif None not in cluster:
        jax.distributed.initialize(*cluster, cluster_detection_method="deactivate")
    elif any(value is not None for value in cluster):
        raise InputError("--coordinator, --processes and --process-id go together.")
