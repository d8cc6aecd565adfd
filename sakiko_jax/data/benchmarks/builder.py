"""What the benchmarks' TFDS builders share."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from tensorflow_datasets.core import file_adapters

from sakiko_jax.data.decisions import Decision, check_unique, parse_with_reply
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.home import home, user_path


class Benchmark(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS data set of decisions as JSON, all in one split.

    A subclass sets these attributes and defines `decisions`.

    Attributes:
      URL: Of the folder that holds the files, at a pinned commit.
      FILES: Each file's SHA-256, by its path in that folder.
    """

    VERSION = tfds.core.Version("1.0.0")
    URL: ClassVar[str]
    FILES: ClassVar[dict[str, str]]

    def __init__(self, *, local: dict[str, Path] | None = None, **kwargs: Any) -> None:
        self._local = local
        super().__init__(file_format="parquet", **kwargs)

    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        """Reads the benchmark's rows from `files`, which gives each one's local path by name."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: str = "") -> list[Decision]:
        """As `benchmarks.load`. The rows are prepared once, in the user's `home()`."""
        local = cls._find(user_path(path)) if path else None
        hashes = {name: _sha256(file) for name, file in local.items()} if local else cls.FILES
        # A folder for each content, or TFDS would answer a changed file from its cache.
        key = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:16]
        builder = cls(local=local, data_dir=home() / "datasets" / key)
        tfds.disable_progress_bar()
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints, and stdout may be JSON.
            builder.download_and_prepare(download_config=offline)
        source = builder.as_data_source("test")
        if len(source) != (written := builder.info.splits["test"].num_examples):
            raise InputError(f"{builder.data_dir} has {len(source)} of {written} rows. Delete it.")
        rows = (json.loads(example["decision"]) for example in source)
        return [
            parse_with_reply(row, number, f"{path or cls.name}, row {number}")
            for number, row in enumerate(rows, start=1)
        ]

    @classmethod
    def _find(cls, path: Path) -> dict[str, Path]:
        if len(cls.FILES) == 1 and not path.is_dir():
            return dict.fromkeys(cls.FILES, existing_file(path))
        return {name: existing_file(path / name) for name in cls.FILES}

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({"decision": tfds.features.Text()}),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        files = self._local or {name: self._download(dl_manager, name) for name in self.FILES}
        decisions = self.decisions(files)
        check_unique(decisions)
        # TFDS 4.9.10 skips rows between the batches of a Parquet shard, so write only one batch.
        adapter = file_adapters.ParquetFileAdapter
        adapter._BATCH_SIZE = max(len(decisions), getattr(adapter, "_BATCH_SIZE", 0))
        return {"test": self._generate_examples(decisions)}

    def _generate_examples(self, decisions: list[Decision]) -> Iterator[tuple[int, dict[str, str]]]:
        for index, decision in enumerate(decisions):
            yield index, {"decision": json.dumps(decision.content())}

    def _download(self, manager: tfds.download.DownloadManager, name: str) -> Path:
        url, advice = self.URL + name, "Fetch it yourself and set data.path."
        try:
            path = Path(manager.download(url))
        except (OSError, tfds.download.DownloadError) as error:
            raise InputError(f"{url} could not be downloaded ({error}). {advice}") from error
        if (sha256 := _sha256(path)) != self.FILES[name]:
            raise InputError(f"{url} has the SHA-256 {sha256}, not the pinned one. {advice}")
        return path


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
