"""Checks parity with transformers, then makes the table of arms a second against PyTorch.

    python experiments/speed/gpu_table.py DATA --out out/gpu
    python experiments/speed/gpu_table.py DATA --out out/trial --shape experiments/shapes/small \\
        --dtype float32    # a trial on a CPU

DATA is as for benchmark.py. The model has random weights in Qwen3-4B's shape, unless `--model`
names a real one. Random weights have many near ties, so in bfloat16 fewer replies are equal.

A rented GPU may be gone in minutes. So both libraries share one process and load weights once,
the most important results come first, and each is printed, stored, and added to table.md in `--out`
as soon as it is known. A rerun goes on from there.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

EXPERIMENTS = Path(__file__).resolve().parent.parent
# By workload, the part of it on which the scoring peers are timed.
PEER_FLAGS = {
    "when2call": [],
    "generation": [],
    "reply_edit": [],
    "unsteered": [],
    "map": [],
    # Sixteen arms' caches of so long a prompt, for each candidate, would not fit beside JAX.
    "agent": ["--peer-rows", "5", "--batched-arms", "4"],
}
PARITY_ROWS, PARITY_TOKENS, PARITY_GAIN = 2, 4, 4.0


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", help="a hub name or a folder, in place of random weights")
    parser.add_argument("--shape", type=Path, default=EXPERIMENTS / "shapes" / "qwen3-4b")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m", help="for --shape")
    parser.add_argument("--weights", type=Path, default=Path("out"), help="where random ones go")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--workloads", nargs="*", default=[*PEER_FLAGS], choices=[*PEER_FLAGS])
    parser.add_argument("--fused", action="store_true")
    return parser.parse_args()


def share_the_gpu() -> None:
    """JAX would take three quarters of the memory at once, and never gives back what it takes."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both names together.
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.45")


def model_name(args: argparse.Namespace) -> str:
    """`--model`, or else a folder of random weights, which are drawn on the GPU if they are new."""
    folder = args.weights / f"random-{args.shape.name}"
    if args.model or folder.exists():
        return args.model or str(folder)
    partial, script = folder.with_name(f"{folder.name}.partial"), EXPERIMENTS / "random_model.py"
    command = [sys.executable, script, args.shape, partial, "--tokenizer", args.tokenizer]
    with subprocess.Popen(command) as making:
        import benchmark  # noqa: F401  These take as long to import as the weights to make.
        import peers  # noqa: F401
    if making.returncode:
        raise SystemExit("No random model was made. With no hub, give --tokenizer a folder.")
    return str(partial.rename(folder))


def main() -> None:
    args = parse()
    share_the_gpu()
    common = [str(args.data), "--model", model_name(args), "--dtype", args.dtype]
    common += ["--out", str(args.out), "--peer-arms", "1", *["--fused"] * args.fused]

    import benchmark
    import jax
    import peers
    import processes

    device = jax.devices()[0]
    if (device.platform == "cpu") != (peers.DEVICE == "cpu"):
        raise SystemExit(f"JAX would run on {device.platform}, and PyTorch on {peers.DEVICE}.")

    options = benchmark.parse([*common, "--peers", "hook_loop", "--peer-arms", "2"])
    work = benchmark.build("when2call", options).part(PARITY_ROWS, 2)
    # Short candidates and a strong arm beside an unedited one, so that no fault averages out.
    candidates = [[tokens[:PARITY_TOKENS] for tokens in row] for row in work.candidates]
    shifts = (work.shifts * [[0], [PARITY_GAIN]]).astype(work.shifts.dtype)
    work = dataclasses.replace(work, candidates=candidates, shifts=shifts)
    for parity in benchmark.compare("parity", options, work, processes.here):
        print(json.dumps(parity), flush=True)
    heading = (
        f"{Path(options.model).name} in {args.dtype} on {device.device_kind}. Scores are within "
        f"{parity['largest_score_difference']:.1g} of transformers', under an edit that moves them "
        f"by up to {parity['largest_change_by_an_arm']:.2g}."
    )

    results, report = [], heading
    for name in args.workloads:
        flags = ["--peers", "careful", "hook_loop", "--repeats", "2", *PEER_FLAGS[name]]
        options = benchmark.parse([*common, *flags])
        work = benchmark.build(name, options)
        for figures in benchmark.compare(name, options, work, processes.here):
            print(json.dumps(figures), flush=True)
            results.append(figures)
            report = f"{heading}\n\n{benchmark.table(results)}\n"
            (args.out / "table.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
