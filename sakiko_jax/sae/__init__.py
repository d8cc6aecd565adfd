"""Sparse autoencoders (SAEs), which write an activation as a sum of a few of many learned vectors.

`load` reads other libraries' files, `train` fits a TopK one, and both give an `Autoencoder`.
"""

from sakiko_jax.sae.autoencoder import Autoencoder
from sakiko_jax.sae.formats import load
from sakiko_jax.sae.training import train

__all__ = ["Autoencoder", "load", "train"]
