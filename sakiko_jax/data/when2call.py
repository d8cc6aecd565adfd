"""NVIDIA's When2Call as a TFDS data set. Importing this module imports TFDS, which is slow."""

import contextlib
import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds

from sakiko_jax.data.decisions import Decision, parse, read_decisions
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.home import home

URL = (
    "https://raw.githubusercontent.com/NVIDIA/When2Call/"
    "ecc8d42388e91ab37e7e737d48e16e8ecea3d1dc/data/test/when2call_test_mcq.jsonl"
)
SHA256 = "8c3694e583eeeb8dbc297e6cd90da70efc68efa4b6adb7227523e828c6b7b14c"


class When2Call(tfds.core.GeneratorBasedBuilder):
    """The 3,652 multiple-choice test rows, or a local file in their schema."""

    name = "when2call"
    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "One decision record a row."}

    def __init__(self, *, file: Path | None = None, **kwargs: Any) -> None:
        self._file = file
        super().__init__(file_format="parquet", **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="When (not) to call tools. Made by NVIDIA, with labels by construction.",
            homepage="https://github.com/NVIDIA/When2Call",
            features=tfds.features.FeaturesDict({"decision": tfds.features.Text()}),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        return {"test": self._generate_examples(self._file or _download(dl_manager))}

    def _generate_examples(self, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
        for index, decision in enumerate(_grouped(read_decisions(path, _reshape))):
            yield index, {"decision": json.dumps(decision.content())}


def load(path: str = "") -> list[Decision]:
    """From the local file at `path`, or else from the pinned download."""
    file = existing_file(path) if path else None
    # A folder for each content, or TFDS would answer a changed file from its cache.
    folder = home() / "datasets" / (_sha256(file) if file else SHA256)[:16]
    builder = When2Call(file=file, data_dir=folder)
    tfds.disable_progress_bar()
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    with contextlib.redirect_stdout(sys.stderr):  # TFDS prints, and stdout may be JSON.
        builder.download_and_prepare(download_config=offline)
    return [
        parse(json.loads(example["decision"]), number, f"{path or 'When2Call'}, row {number}")
        for number, example in enumerate(builder.as_data_source("test"), start=1)
    ]


def _download(manager: tfds.download.DownloadManager) -> Path:
    advice = "Fetch when2call_test_mcq.jsonl yourself and set data.path to it."
    try:
        path = Path(manager.download(URL))
    except (OSError, tfds.download.DownloadError) as error:
        raise InputError(f"{URL} could not be downloaded ({error}). {advice}") from error
    if (found := _sha256(path)) != SHA256:
        raise InputError(f"{URL} has the SHA-256 {found}, not the pinned {SHA256}. {advice}")
    return path


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _reshape(row: dict[str, Any]) -> dict[str, Any]:
    """Leaves out `target_tool`, `orig_tools` and `held_out_param`, which give the label away."""
    try:
        return {
            "id": row["uuid"],
            "messages": [{"role": "user", "content": row["question"]}],
            "tools": row["tools"],
            "gold": row["correct_answer"],
            "candidates": row["answers"],
            "group": row["source_id"],
            "source": row["source"],
            "original": row.get("orig_question") or row["question"],
        }
    except KeyError as error:
        raise InputError(f"the When2Call field {error} is missing") from error


def _grouped(decisions: list[Decision]) -> list[Decision]:
    """Joins the groups of rows that were made from the same question."""
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        return root(parent[group]) if group in parent else group

    first: dict[str, str] = {}
    for decision in decisions:
        group = str(decision.group)
        low, high = sorted(
            map(root, (group, first.setdefault(decision.metadata["original"], group)))
        )
        if low != high:
            parent[high] = low
    return [
        dataclasses.replace(d, group=root(str(d.group)), metadata={"source": d.metadata["source"]})
        for d in decisions
    ]
