"""The user's cache as a store: it gives back what was put, or else nothing."""

import errno
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax import atomic
from sakiko_jax.runs.cache import Cache, size_limit

ROOM = 10**6
ARRAYS = {
    "x": np.array([[np.nan, -0.0], [1e-40, 3]], np.float32),
    "ids": np.arange(3, dtype=np.int32),
    "names": np.array(["", "a"]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "model-work"


def noise(seed, size=1000):
    return {"x": np.random.RandomState(seed).randint(0, 256, size, np.uint8)}


def described(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def test_an_entry_comes_back_exactly_under_its_own_key_and_context(folder):
    Cache("here", ROOM).put(["a", 1], ARRAYS)
    assert described(Cache("here", ROOM).get(["a", 1])) == described(ARRAYS)
    assert Cache("here", ROOM).get(["a", 2]) is None
    assert Cache("there", ROOM).get(["a", 1]) is None
    assert os.name != "posix" or folder.stat().st_mode & 0o077 == 0


def test_an_array_that_would_come_back_changed_is_not_kept():
    (cache := Cache(None, ROOM)).put("a", {"x": np.ones(2, jnp.bfloat16)})
    assert cache.get("a") is None


def test_a_cache_that_is_off_is_neither_written_nor_read(folder):
    Cache().put("a", ARRAYS)
    assert not folder.parent.exists()
    Cache(None, ROOM).put("a", ARRAYS)
    assert Cache().get("a") is None


def test_any_damage_is_a_miss_and_the_entry_can_be_kept_again(folder):
    (cache := Cache(None, ROOM)).put("a", noise(0, 10))
    (path,) = folder.iterdir()
    cache.put("b", noise(1, 10))
    whole, (other,) = path.read_bytes(), {*folder.iterdir()} - {path}
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for content in (*flipped, b"", whole[:32], whole[:-1], whole + b"\0", other.read_bytes()):
        path.write_bytes(content)
        assert cache.get("a") is None
    cache.put("a", ARRAYS)
    assert described(cache.get("a")) == described(ARRAYS)


@pytest.mark.parametrize("fault", ["home is a file", "entry is a folder", "full disk"])
def test_a_cache_that_cannot_be_used_is_no_error(fault, folder, monkeypatch):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    cache = Cache(None, ROOM)
    if fault == "home is a file":
        folder.parent.write_text("")
    elif fault == "entry is a folder":
        cache.put("a", ARRAYS)
        (path,) = folder.iterdir()
        path.unlink()
        path.mkdir()
    else:
        monkeypatch.setattr(atomic, "write", full)
    cache.put("a", ARRAYS)
    assert cache.get("a") is None


def test_the_entries_used_least_recently_go_and_nothing_else_does(folder):
    cache = Cache(None, 4000)  # Room for three.
    for age, key in enumerate("abc"):
        earlier = {*folder.glob("*")}
        cache.put(key, noise(age))
        (path,) = {*folder.glob("*")} - earlier
        os.utime(path, (10 + age, 10 + age))
    for name in ("notes.txt", ".abc.123.part"):
        (folder / name).write_bytes(bytes(5000))
        os.utime(folder / name, (1, 1))
    assert cache.get("a")
    cache.put("d", noise(3))
    cache.put("too large", noise(4, 5000))
    kept = [key for key in (*"abcd", "too large") if cache.get(key)]
    assert kept == [*"acd"]
    assert (folder / "notes.txt").exists()
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 4000 + 5000


def test_two_processes_that_write_and_evict_at_once_read_only_whole_entries():
    script = """if True:
        import sys
        import numpy as np
        from sakiko_jax.runs.cache import Cache
        cache, hits = Cache(None, 40_000), 0
        values = [np.random.RandomState(key).rand(1000) for key in range(8)]
        print(flush=True)
        sys.stdin.read()
        for key in np.random.RandomState(int(sys.argv[1])).randint(0, 8, 300).tolist():
            if arrays := cache.get(key):
                hits += 1
                assert (arrays["x"] == values[key]).all()
            cache.put(key, {"x": values[key]})
        assert 0 < hits < 300
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script, "0"], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", script, "1"], **pipes) as other,
    ):
        for process in (one, other):
            process.stdout.readline()
        for process in (one, other):
            process.stdin.close()
    assert (one.returncode, other.returncode) == (0, 0)


def test_the_size_is_read_in_gigabytes(monkeypatch):
    for text, size in (("", 2 * 10**9), ("0", 0), ("0.5", 5 * 10**8)):
        monkeypatch.setenv("SAKIKO_CACHE_GB", text)
        assert size_limit() == size
    for text in ("off", "-1", "nan", "inf"):
        monkeypatch.setenv("SAKIKO_CACHE_GB", text)
        with pytest.raises(sj.InputError, match=f"SAKIKO_CACHE_GB is '{text}'.*0 to turn"):
            size_limit()
