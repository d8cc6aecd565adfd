"""Mixers: the part of a block through which a token reads earlier tokens.

`interface` is all that the decoder and the engine know of one, and `contexts` describes the ways in
which the engine lays tokens out for it. `attention` is a `Lookup`, and `recurrent` has each
`Recurrence`.
"""
