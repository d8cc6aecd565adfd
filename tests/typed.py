"""Holds a result to its TypedDict."""

import typeguard


def assert_typed(value, kind):
    """Every field is declared and has its declared type, at any depth."""
    every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
    typeguard.check_type(value, kind, collection_check_strategy=every_item)
