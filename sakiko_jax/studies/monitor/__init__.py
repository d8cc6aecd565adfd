"""Probes on sparse-autoencoder latents, read just before an agent acts."""
