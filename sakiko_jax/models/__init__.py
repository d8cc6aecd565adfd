"""Hugging Face decoders in Flax, with a hook at every intervention site.

`spec` describes an architecture, `families` reads one from a `config.json`, and `decoder` runs it,
with one of the `mixers` in each block. `tensors` reads a checkpoint, through any `quantisation` or
`lora`, and `weights` lays it out. `loading.load` puts these together as a `model.Model`.
"""
