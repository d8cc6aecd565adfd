"""The package away from a full environment."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

WITH_JAX = ("jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy")


def test_edits_and_statistics_need_only_jax(tmp_path):
    for name in (*WITH_JAX, "sakiko_jax"):
        package = Path(importlib.util.find_spec(name).origin).parent
        (tmp_path / name).symlink_to(package)
    script = """
import importlib.util, jax.numpy as jnp
import sakiko_jax as sj
interventions, stats = sj.interventions, sj.stats
assert not importlib.util.find_spec("flax")
edit = interventions.Edit("clamp", "resid_post", 0, jnp.array([0.0, 2.0]), 1.0)
print(interventions.apply(edit, jnp.ones((1, 2)) * 3, "resid_post", 0))
print(stats.judge(stats.Counts(9, 3, 3, 3, 9, 3, 1, 3)).rates.target_hit.value)
"""
    ran = subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, capture_output=True)
    assert ran.stdout.decode().splitlines() == ["[[3. 1.]]", "0.5"], ran.stderr.decode()


def test_with_no_network_and_no_cached_model_it_says_what_to_do(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [
        sys.executable,
        "-m",
        "sakiko_jax",
        "run",
        "quickstart",
        "--workdir",
        tmp_path / "run",
    ]
    ran = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert ran.returncode == 2
    assert "give the folder of a downloaded copy" in ran.stderr
    assert not (tmp_path / "run").exists()
