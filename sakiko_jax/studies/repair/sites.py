"""Where in the model a repair reads and edits."""

from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import FrozenConfigDict

from sakiko_jax.engine.scoring import Point
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer


class Sites(NamedTuple):
    """Two points, each a site and a layer.

    Attributes:
      observe: Where the gates read.
      inject: Where the vectors are added.
    """

    observe: Point
    inject: Point


def sites_for(config: FrozenConfigDict, layers: int) -> Sites:
    """The points that `config.sites` names, by layer or else by depth, in a model of `layers`.

    Raises:
      InputError: If the model has no such layer.
    """
    points = []
    for purpose in Sites._fields:
        layer = config.sites[f"{purpose}_layer"]
        if layer is None:
            layer = round(config.sites[f"{purpose}_depth"] * (layers - 1))
        try:
            check_layer(layer, layers)
        except InputError as error:
            raise InputError(f"sites.{purpose}_layer: {error}") from error
        points.append((config.sites.site, layer))
    return Sites(*points)


def edited_points(first: Point, more_layers: Sequence[int]) -> list[Point]:
    """The `first` point of an edit, and the same site in each of its `more_layers`.

    >>> edited_points(("mlp_out", 3), [5])
    [('mlp_out', 3), ('mlp_out', 5)]
    """
    site, layer = first
    return [(site, i) for i in (layer, *more_layers)]
