"""Scores, activations and gradients, computing each shared token and lower layer once."""
