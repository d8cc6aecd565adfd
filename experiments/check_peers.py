"""Checks our readers and exports against files and numbers from repeng and lm-evaluation-harness.

pip install lm-eval accelerate peft gguf && pip install --no-deps repeng
python experiments/check_peers.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import sakiko_jax as sj

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHOICES = ["yes", "no"]
QUESTIONS = [(f"Is {a} more than {b}? Answer:", int(a < b)) for a in (2, 5, 9) for b in (1, 7)]


def repeng_vector(folder: Path) -> Path:
    np.float_ = np.float64  # noqa: NPY201  repeng 0.4 predates NumPy 2.
    import repeng

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    plain = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    steered, path = repeng.ControlModel(plain, [12, 15, 18]), folder / "repeng.gguf"
    pairs = [
        repeng.DatasetEntry(f"Yes, {w}", f"No, {w}") for w in ("I do", "it is", "we can", "so")
    ]
    vector = repeng.ControlVector.train(steered, tokenizer, pairs, hidden_layers=[12, 15, 18])
    (20 * vector).export_gguf(path)
    tokens = torch.tensor([tokenizer.encode(QUESTIONS[0][0])])
    with torch.no_grad():
        before = steered(tokens, use_cache=False).logits.numpy()
        steered.set_control(vector, 20)
        theirs = steered(tokens, use_cache=False).logits.numpy()
    ours = sj.forward(sj.load(MODEL), tokens.numpy(), sj.load_direction(path).edits())
    gaps = {"effect": np.abs(theirs - before).max(), "difference": np.abs(ours - theirs).max()}
    print(json.dumps({"repeng_logits": gaps}, default=float))
    return path


def harness(folder: Path, kind: str, arguments: str = "") -> Path:
    """Runs the task, and gives its samples file."""
    command = [sys.executable, "-m", "lm_eval", "--model", kind, "--device", "cpu", "--log_samples"]
    command += ["--model_args", f"pretrained={MODEL},dtype=float32{arguments}"]
    command += ["--tasks", "choose", "--include_path", folder, "--output_path", folder / kind]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    return next((folder / kind).rglob("samples_choose_*"))


def write_task(folder: Path) -> None:
    pd.DataFrame(QUESTIONS, columns=["text", "label"]).to_json(folder / "q.json", orient="records")
    task = {
        "task": "choose",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(folder / "q.json")},
        "test_split": "train",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": CHOICES,
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "choose.yaml").write_text(json.dumps(task))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        imported = sj.load_direction(repeng_vector(folder))
        direction = sj.Direction({15: imported.vectors[15]}, "mlp_out", -6.0, MODEL)
        sj.save_direction(direction, folder / "ours.pt")
        write_task(folder)
        runs = harness(folder, "hf"), harness(folder, "steered", f",steer_path={folder}/ours.pt")

        model = sj.load(MODEL)
        prompts = [model.tokenizer.encode(text) for text, _ in QUESTIONS]
        options = [[model.tokenizer.encode(f" {c}") for c in CHOICES]] * len(prompts)
        ours = sj.score(model, prompts, options, direction.edits(), batching=sj.Batching(32))
        replies = (pd.read_json(run, lines=True)["filtered_resps"] for run in runs)
        before, after = (np.array([*column])[..., 0].astype(float) for column in replies)
        gaps = {"effect": np.abs(after - before).max(), "difference": np.abs(ours - after).max()}
        print(json.dumps({"lm_eval_scores": gaps}, default=float))
        was, now = (pd.read_json(run, lines=True)["acc"] > 0 for run in runs)
        counts = sj.adjudicate(sj.pair_logs(*runs))["counts"]
        theirs = {"correct": was.sum(), "fixed": (now & ~was).sum(), "broken": (was & ~now).sum()}
        print(json.dumps({"lm_eval": theirs, "ours": {k: counts[k] for k in theirs}}, default=int))


if __name__ == "__main__":
    main()
