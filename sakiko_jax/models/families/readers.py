"""Entries for a table of tensor names, where a name is not enough."""

from collections.abc import Callable

import numpy as np

from sakiko_jax.models.tensors import Tensors
from sakiko_jax.models.weights import Parameter, TensorNames

Reader = Callable[[Tensors, Parameter], np.ndarray]


def bare(name: str) -> Reader:
    """A block's tensor whose `name` does not end in ".weight"."""
    return lambda tensors, parameter: tensors.read(parameter.block + name)


def kernel(name: str) -> Reader:
    """The depthwise `Conv1d` of this `name`, whose weight has an axis of length one."""

    def read(tensors: Tensors, parameter: Parameter) -> np.ndarray:
        stored = tensors.read(f"{parameter.block}{name}.{parameter.kind}")
        return stored[:, 0] if stored.ndim == 3 else stored

    return read


def mamba(stem: str) -> TensorNames:
    """The entries of a `Mamba2` whose tensors are under this `stem`, but for its output."""
    return {
        **dict.fromkeys(("read_gate", "convolved", "step"), f"{stem}.in_proj"),
        "kernel": kernel(f"{stem}.conv1d"),
        "step_bias": bare(f"{stem}.dt_bias"),
        "log_decay_rate": bare(f"{stem}.A_log"),
        "skip": bare(f"{stem}.D"),
        "read_norm": f"{stem}.norm",
    }


def experts(
    apart: str = "",
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    together: tuple[str, str] = ("", ""),
) -> TensorNames:
    """The entries of a block's experts, which a checkpoint may store in either of two ways.

    Args:
      apart: What precedes an expert's index, where each has tensors of its own.
      names: What follows that index, for the gate, up and down projections.
      together: The tensors that hold all experts: any gate above up, and down.
    """

    def reader(which: int) -> Reader:
        def read(tensors: Tensors, parameter: Parameter) -> np.ndarray:
            def own(expert: int) -> str:
                return f"{parameter.block}{apart}.{expert}.{names[which]}.{parameter.kind}"

            whole = parameter.block + together[which == 2]
            if whole in tensors or not apart:
                stored, rows = tensors.read(whole), parameter.shape[1]
                is_both = which < 2 and stored.shape[1] == 2 * rows
                return stored[:, which * rows :][:, :rows] if is_both else stored
            found = [tensors.read(own(0))]
            while own(len(found)) in tensors:
                found.append(tensors.read(own(len(found))))
            return np.stack(found)

        return read

    return {f"expert_{name}": reader(i) for i, name in enumerate(("gate", "up", "down"))}
