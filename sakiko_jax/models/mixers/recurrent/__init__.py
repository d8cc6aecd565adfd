"""Mixers that keep a memory of fixed size.

`convolution` has LFM2's mixer, and the short convolution with which Mamba-2 and gated
DeltaNet begin. Those two are in `matrix_memory`, and go on to `linear_attention`. `absent` stands
in for a block that has no mixer.
"""
