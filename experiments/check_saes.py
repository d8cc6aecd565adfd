"""Encodings against those of sae-lens and eai-sparsify, on files that they write.

Run it as `python experiments/check_saes.py`, where those two packages are installed too.
"""

import json
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import sae_lens
import sparsify
import torch

from sakiko_jax import sae

WIDTH, LATENTS = 24, 96


def theirs() -> Iterator[tuple[str, Any]]:
    for centred in (True, False):
        sizes = {"d_in": WIDTH, "d_sae": LATENTS, "apply_b_dec_to_input": centred}
        yield f"standard, {centred=}", sae_lens.StandardSAE(sae_lens.StandardSAEConfig(**sizes))
        yield f"jumprelu, {centred=}", sae_lens.JumpReLUSAE(sae_lens.JumpReLUSAEConfig(**sizes))
        for rescaled in (True, False):
            config = sae_lens.TopKSAEConfig(k=7, rescale_acts_by_decoder_norm=rescaled, **sizes)
            yield f"topk, {centred=}, {rescaled=}", sae_lens.TopKSAE(config)
    yield (
        "sparsify",
        sparsify.SparseCoder(WIDTH, sparsify.SparseCoderConfig(num_latents=LATENTS, k=7)),
    )


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    x = 3 * torch.randn(50, WIDTH) + 1
    for name, model in theirs():
        for parameter in model.parameters():  # Zero biases would hide a wrong order.
            parameter.normal_(0.1, 0.5)
        with tempfile.TemporaryDirectory() as folder:
            (model.save_to_disk if name == "sparsify" else model.save_model)(folder)
            ours = sae.load(folder)
        latents = model.encode(x)
        if name == "sparsify":
            latents = torch.zeros(len(x), LATENTS).scatter(1, latents.top_indices, latents.top_acts)
        gap = np.abs(np.asarray(ours.encode(x.numpy())) - latents.numpy()).max()
        print(
            json.dumps(
                {"kind": name, "largest_difference": float(gap), "largest": float(latents.max())}
            )
        )


if __name__ == "__main__":
    main()
