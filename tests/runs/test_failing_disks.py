"""A full disk, a read-only folder, a closed pipe and a console that lacks a character."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from sakiko_jax import atomic
from sakiko_jax.cli import main
from tests import planted
from tests.runs import faults

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("report {stored}/format-1/slices --report {out}/r.html", ["r.html"]),
        ("export {stored}/format-1/repair {out}/d.safetensors", ["d.safetensors"]),
        (
            "export {stored}/format-3/contest {out} --to transformers",
            ["sakiko_fix.py", "sakiko_prompt.py", "fix.safetensors"],
        ),
    ],
)
def test_a_failed_write_leaves_what_was_there_and_can_be_repeated(words, names, tmp_path):
    command = [word.format(stored=STORED, out=tmp_path) for word in words.split()]
    (tmp_path / "r.html").write_text("the old page")
    for name in names:
        failed = faults.attempt(command, lambda path, name=name: path == tmp_path / name)
        (message,) = failed.messages
        assert failed.code == 2 and name in message and "No space left" in message
        assert {*faults.files_in(tmp_path)} == {"r.html", *names[: names.index(name)]}
        assert (tmp_path / "r.html").read_text() == "the old page"
    assert faults.attempt(command).code == 0
    assert all((tmp_path / name).stat().st_size > 100 for name in names)


def test_a_rewritten_file_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    atomic.write(tmp_path / "link", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_read_only_run_is_read_and_not_continued(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    folder = shutil.copytree(STORED / "format-1/slices", tmp_path / "run")
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    for command in ("verify", "report"):
        assert faults.attempt([command, folder], lambda _: True) == (0, [], None)
    code, (message,), _ = faults.attempt(["report", folder, "--report", folder / "report.html"])
    assert code == 2 and "Read-only file system" in message


def test_a_full_scratch_disk_under_orbax_gets_one_error(tmp_path):
    script = """
import resource, tempfile, numpy as np
from etils import epath
from sakiko_jax.runs import checkpoints
arrays = np.random.default_rng(0).random((4, 200_000))
for limit in (10, 1_000_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        checkpoints.save(epath.Path("piece"), dict(zip("abcd", arrays)))
    except OSError as error:
        print(error.errno, error.filename.startswith(tempfile.gettempdir()))
"""
    ran = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert ran.stdout.decode().splitlines() == [f"{errno.EFBIG} True"] * 2
    assert b"Traceback" not in ran.stderr


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return open(writer, "w")


def test_a_closed_pipe_changes_no_exit_code(tmp_path, monkeypatch):
    rows = [{"id": 0, "gold": "ask", "baseline": "call", "prediction": "ask"}]
    log = planted.write_rows(tmp_path / "log.jsonl", rows)
    whole = str(STORED / "format-1/slices")
    (shutil.copytree(whole, tmp_path / "run") / "seal.json").unlink()
    for command, code in (
        (["report", whole], 0),
        (["adjudicate", str(log), "--json"], 0),
        (["verify", str(tmp_path / "run")], 1),
        (["verify", str(tmp_path)], 2),
    ):
        with closed_pipe() as stdout, closed_pipe() as stderr, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            assert main(command) == code


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_output_to_a_full_disk_gets_one_message(capsys, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(["report", str(STORED / "format-1/slices")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "standard output: No space left" in line


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_console_spells_out_what_it_cannot_show(encoding, tmp_path, monkeypatch):
    rows = [{"id": i, "gold": "聞く", "baseline": "call", "prediction": "聞く"} for i in range(30)]
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["adjudicate", str(planted.write_rows(tmp_path / "log.jsonl", rows))]) == 0
    assert rb"\u805e\u304f" in console.buffer.getvalue()
    for name in ("format-1/sweep", "format-1/monitor", "format-3/contest"):
        assert main(["report", str(STORED / name)]) == 0
