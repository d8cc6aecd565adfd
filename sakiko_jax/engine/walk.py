"""The one loop over a model's layers, which every pass of the engine runs.

It is a Python loop and not `lax.scan`: layers may differ in kind, a pass may start or stop at any
layer without compiling anything new, and the host can act between layers.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from jaxtyping import Array, Float

Streams = Float[Array, "trees arms tokens stream"]

RunLayer = Callable[[int, Streams], tuple[Streams, Any]]
"""From a layer's index and its input: its output, and anything to keep from it, or None."""


class Trace(NamedTuple):
    """What a walk leaves behind.

    Attributes:
      output: Of the last layer that ran; with no layers, the input.
      inputs: By layer, those that were asked for.
      kept: By layer, what each gave to be kept, such as its state.
    """

    output: Streams
    inputs: dict[int, Streams]
    kept: dict[int, Any]


def walk(
    run_layer: RunLayer, stream: Streams, layers: Iterable[int], keep_inputs: Container[int] = ()
) -> Trace:
    """Takes a stream through some layers.

    Args:
      run_layer: Runs one layer, over trees, suffixes or the slots of a decoding step.
      stream: The input of the first of the layers, `[trees, arms, tokens, stream]`.
      layers: Their indices, in order. A backward pass gives them in reverse, with a cotangent for
        the stream.
      keep_inputs: The layers whose input is needed afterwards. The others' are freed on the way.

    Returns:
      The last output, and what was kept.

    Examples:
      >>> walk(lambda layer, x: (2 * x, f"state {layer}"), 1, range(1, 3), keep_inputs=[2])
      Trace(output=4, inputs={2: 2}, kept={1: 'state 1', 2: 'state 2'})
    """
    inputs, kept = {}, {}
    for layer in layers:
        if layer in keep_inputs:
            inputs[layer] = stream
        stream, to_keep = run_layer(layer, stream)
        if to_keep is not None:
            kept[layer] = to_keep
    return Trace(stream, inputs, kept)
