"""Softmax attention as a mixer.

`mixer.Attention` has its options and weights. `chunked`, `fused` and `masked` are ways to compute
its softmax.
"""
