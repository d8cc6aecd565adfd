"""Hugging Face decoders in Flax, with a hook at every intervention site."""
