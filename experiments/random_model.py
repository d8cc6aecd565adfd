"""Saves a model with random weights in a real one's shape, for timing where it cannot be fetched.

    python experiments/random_model.py experiments/shapes/qwen3-4b out/random-4b

It borrows a tokenizer, which must have no more tokens than the shape. Needs PyTorch.
"""

import argparse

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape")
    parser.add_argument("folder")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m")
    args = parser.parse_args()
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(args.shape)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(args.folder)
    transformers.AutoTokenizer.from_pretrained(args.tokenizer).save_pretrained(args.folder)


if __name__ == "__main__":
    main()
