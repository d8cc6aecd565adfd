"""Sparse autoencoders: other libraries' files, and TopK training."""

from sakiko_jax.sae.autoencoder import Autoencoder
from sakiko_jax.sae.formats import load
from sakiko_jax.sae.training import train

__all__ = ["Autoencoder", "load", "train"]
