"""Times the refusal of a log or table just past each limit, start-up included.

Run it as `python experiments/benchmark_limits.py`. It needs 1 GB of disk.
"""

import bz2
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

HEADER = b"id,gold,baseline,prediction\n"
MIB = b"0" * 2**20


def write(file: Any, blocks: Iterable[bytes]) -> None:
    with file:
        for block in blocks:
            file.write(block)


def lines(rows: Iterable[dict]) -> Iterator[bytes]:
    return (json.dumps(row).encode() + b"\n" for row in rows)


def write_files(folder: Path) -> None:
    with (folder / "4_GiB.csv").open("wb") as sparse:
        sparse.truncate(4 * 2**30 + 1)
    (folder / "unpacks.csv.gz").write_bytes(gzip.compress(MIB) * 257)
    (folder / "unpacks.csv.bz2").write_bytes(bz2.compress(MIB) * 257)
    archives = {"zip": ("a.csv", 257), "xlsx": ("xl/a.xml", 1025), "eval": ("header.json", 257)}
    for ending, (member, size) in archives.items():
        with zipfile.ZipFile(folder / f"unpacks.{ending}", "w", zipfile.ZIP_DEFLATED) as archive:
            write(archive.open(member, "w"), [MIB] * size)
    texts = {
        "rows.csv": [HEADER, *[b"1,a,b,a\n" * 10**6] * 51],
        "rows.jsonl": [b'{"id":1}\n' * 10**6] * 51,
        "columns.csv": [",".join(f"c{i}" for i in range(20_001)).encode() + b"\n"] * 100,
        "columns.jsonl": lines({f"k{i}": 1} for i in range(21_000)),
        "absent_fields.jsonl": lines({f"k{i}": 1} for i in range(11_000)),
        "nesting.json": [b"[" * 10**5, b"]" * 10**5],
        "periods.csv": [HEADER, *(b"%d,a,b,a\n" % i for i in range(1001))],
        "descriptors.csv": [
            b"a,wrong\n",
            *(b"v%d,%d\n" % (i // 40, i % 2) for i in range(840_000)),
        ],
    }
    for name, blocks in texts.items():
        write((folder / name).open("wb"), blocks)
    tables = {
        "rows.parquet": {"id": pa.nulls(50_000_001)},
        "columns.parquet": {f"c{i}": [1] for i in range(20_001)},
    }
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / name)


def refusal(path: Path) -> dict:
    words = {"periods": ["adjudicate", "--by=id"], "descriptors": ["slices", "--error=wrong"]}
    command = [sys.executable, "-m", "sakiko_jax", *words.get(path.stem, ["adjudicate"]), str(path)]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    return {
        "file": path.name,
        "exit": os.waitstatus_to_exitcode(status),
        "seconds": round(time.perf_counter() - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
        "message": message.replace(f"{path.parent}/", "").strip(),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, folder], check=True)
        for path in sorted(Path(folder).iterdir()):
            print(json.dumps(refusal(path)), flush=True)


if __name__ == "__main__":
    write_files(Path(sys.argv[1])) if sys.argv[1:] else main()
