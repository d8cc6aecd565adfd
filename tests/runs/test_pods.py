"""Whole studies on several devices, on several processes, and in a bucket."""

import contextlib
import copy
import io
import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest
from etils.epath import backend, gpath

import sakiko_jax as sj
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from tests import planted

pytestmark = pytest.mark.skipif(jax.device_count() < 8, reason="needs eight devices")


@pytest.fixture(scope="module", params=["repair", "sweep"])
def alone(request, planted_files, tmp_path_factory):
    """A config, and the records of its run on one device."""
    folder = tmp_path_factory.mktemp("alone")
    config = planted.config_for(*planted_files)
    config.arms.random = 5
    if request.param == "sweep":
        config = planted.sweep_config(*planted_files, folder)
        config.sweep.random = 3
    config.execution.update(tree=128, checkpoint_tokens=3000)
    sj.run(config, folder / "run")
    return config, RunFolder(folder / "run").records()


def assert_same(workdir, expected):
    found = RunFolder(workdir).records()
    floats = [name for name in found if name.endswith("scores")]
    pd.testing.assert_frame_equal(found.drop(columns=floats), expected.drop(columns=floats))
    np.testing.assert_allclose([*found["scores"]], [*expected["scores"]], atol=1e-4)
    assert sj.verify(workdir) == []


def test_eight_devices_give_one_devices_records(alone, tmp_path):
    config = copy.deepcopy(alone[0])
    config.execution.mesh = (2, 2, 2)
    sj.run(config, tmp_path)
    assert_same(tmp_path, alone[1])


def launch(config_file, workdir, mesh, variables=({}, {})):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "sakiko_jax", "run", config_file, "--mesh", mesh]
    command += ["--coordinator", address, "--processes", "2"]
    proxyless = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    # The second host is given a folder of its own, to show that it never touches one.
    return [
        subprocess.Popen(
            [*command, "--process-id", str(i), "--workdir", str(folder)],
            env=proxyless | {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"} | variables[i],
        )
        for i, folder in enumerate([workdir, workdir.with_name("untouched")])
    ]


def test_two_processes_lose_one_and_resume_on_another_mesh(alone, tmp_path):
    config_file, workdir = tmp_path / "plan.py", tmp_path / "run"
    config_file.write_text(f"def get_config(): return {alone[0].to_dict()!r}")
    hosts = launch(config_file, workdir, "1,2,1")
    try:
        while not list(workdir.glob("checkpoints/*/files.json")):
            assert [host.poll() for host in hosts] == [None, None]
            time.sleep(0.02)
        for host in reversed(hosts):
            host.kill()
            host.wait()
        assert not RunFolder(workdir).ledger.find("finished")
        hosts = launch(config_file, workdir, "1,1,2")
        assert [host.wait(900) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert RunFolder(workdir).ledger.find("resumed")
    assert not (tmp_path / "untouched").exists()
    assert_same(workdir, alone[1])


def test_two_processes_follow_the_first_ones_cache(config, tmp_path):
    config.arms.random = 1
    (config_file := tmp_path / "plan.py").write_text(
        f"def get_config(): return {config.to_dict()!r}"
    )
    first = {"SAKIKO_HOME": str(tmp_path / "home"), "SAKIKO_CACHE_GB": "1"}
    second = {"SAKIKO_HOME": str(tmp_path / "other"), "SAKIKO_CACHE_GB": "0"}
    entries = []
    for name in ("cold", "warm"):
        hosts = launch(config_file, tmp_path / name, "1,2,1", (first, second))
        try:
            assert [host.wait(900) for host in hosts] == [0, 0]
        finally:
            for host in hosts:
                host.kill()
        entries.append({(x.name, x.stat().st_ino) for x in tmp_path.glob("home/model-work/*")})
    assert entries[0] == entries[1] != set()  # None was written again.
    assert not (tmp_path / "other" / "model-work").exists()
    assert_same(tmp_path / "warm", RunFolder(tmp_path / "cold").records())


class Bucket(backend.Backend):
    """Objects in memory. There are no folders, and no append, rename or copy."""

    def __init__(self):
        self.objects = {}

    def open(self, path, mode):
        if mode == "rb":
            if path not in self.objects:
                raise FileNotFoundError(path)
            return io.BytesIO(self.objects[path])
        assert mode == "wb"
        return self._upload(path)

    @contextlib.contextmanager
    def _upload(self, path):
        yield (content := io.BytesIO())
        self.objects[path] = content.getvalue()

    def exists(self, path):
        return path in self.objects or self.isdir(path)

    def isdir(self, path):
        return bool(self.listdir(path))

    def listdir(self, path):
        inside = (
            key.removeprefix(f"{path}/") for key in self.objects if key.startswith(f"{path}/")
        )
        return sorted({name.partition("/")[0] for name in inside})

    def remove(self, path):
        del self.objects[path]

    def rmtree(self, path):
        self.objects = {k: v for k, v in self.objects.items() if not k.startswith(f"{path}/")}


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(Bucket, "__abstractmethods__", frozenset())
    fake = Bucket()
    monkeypatch.setattr(
        gpath._GPath,
        "_backend",
        property(lambda path: fake if path._uri_scheme else backend.os_backend),
    )
    return "az://fake/run"


def test_a_run_in_a_bucket_is_stopped_and_resumed(alone, bucket):
    def preempted(*_):
        raise KeyboardInterrupt

    config = configs.resolve(alone[0])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PortedModel, "score_each", preempted)
        sj.run(config, bucket)
    sj.run(config, bucket)
    assert RunFolder(bucket).ledger.find("resumed")
    assert not RunFolder(bucket).checkpoints.exists()
    assert_same(bucket, alone[1])


def test_in_a_bucket_the_newest_writer_wins(bucket):
    old, new = RunFolder(bucket), RunFolder(bucket)
    with old.writing(), new.writing():
        new.freeze({"config": {"study": "slices"}})
        with pytest.raises(sj.InputError, match="taken over"):
            old.seal({})
    assert [entry["event"] for entry in new.ledger.entries()] == ["frozen"]


@pytest.mark.parametrize(("after", "code", "runs"), [("PREEMPTED", 0, 2), ("READY", 1, 1)])
def test_the_relaunch_loop_retries_only_after_a_preemption(tmp_path, after, code, runs):
    stub = tmp_path / "gcloud"
    stub.write_text(
        '#!/bin/sh\ncase "$4" in describe) cat state;; ssh) echo >> runs; '
        f'[ "$(wc -l < runs)" -gt 1 ] || {{ echo {after} > state; exit 1; }};; esac\n'
    )
    stub.chmod(0o755)
    script = os.path.abspath(f"{__file__}/../../../experiments/relaunch.sh")
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "PAUSE": "0"}
    command = [script, "pod", "zone", "echo READY > state", "true"]
    assert subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode == code
    assert (tmp_path / "runs").read_text().count("\n") == runs
