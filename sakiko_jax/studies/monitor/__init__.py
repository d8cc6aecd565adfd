"""A pre-action monitor (arXiv 2605.06890): is a tool needed here, and how risky is it?

Each assistant turn of an agent's log is a row, whose context stops just before that turn. The
residual stream is averaged over the context's last tokens, and encoded by a sparse autoencoder
(SAE) at each of a few layers. A *feature* is one latent of one of them. Two probes read the best
features: *need*, for whether the turn calls a tool, and *risk*, for that tool's tier.

`protocol` has the steps in order, and `artifacts.monitor` is what a run leaves for an agent loop.
"""
