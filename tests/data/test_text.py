"""Every file is opened, unzipped and decoded in one place."""

import bz2
import gzip
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from sakiko_jax import InputError
from sakiko_jax.data import text

ROWS = [{"say": "Café für 5 €", "args": {"city": "Oslo"}}, {"say": "b", "args": {"day": 2}}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in ROWS)


def records(path):
    return [record for _, record in text.located_records(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("content", [LINES, json.dumps(ROWS, ensure_ascii=False, indent=1)])
def test_each_encoding_gives_the_same_records(tmp_path, recwarn, encoding, content):
    (tmp_path / "rows.json").write_bytes(content.encode(encoding))
    assert records(tmp_path / "rows.json") == ROWS
    assert any("read as Windows-1252" in str(w.message) for w in recwarn) == (encoding == "cp1252")


@pytest.mark.parametrize("content", ["Ã©", "§¶±÷" * 90, "\x01é", "€", "😀é", "# coding: cp1252 é"])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content.encode())
    assert text.read_text(tmp_path / "a.txt") == content


@pytest.mark.parametrize("content", [b"a\x81\x8d", LINES.encode("utf-16-le")])
def test_what_is_not_text_is_refused(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        text.read_text(tmp_path / "a.txt")


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_a_zipped_file_is_read_unless_it_is_cut_or_too_large(tmp_path, monkeypatch, ending, module):
    path = tmp_path / f"rows[1].jsonl.{ending}"
    path.write_bytes(packed := module.compress(LINES.encode()))
    assert (text.ending(path), records(path)) == (".jsonl", ROWS)
    path.write_bytes(packed[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        records(path)
    path.write_bytes(packed)
    monkeypatch.setattr(text, "MAX_HELD_BYTES", 20)
    with pytest.raises(InputError, match="Unzip it first"):
        records(path)


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "rows.zip", "w") as archive:
        archive.mkdir("day")
        archive.writestr("__MACOSX/day/._rows.jsonl", "")
        archive.writestr("day/rows.jsonl", LINES)
    assert (text.ending(path), records(path)) == (".jsonl", ROWS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.jsonl", LINES)
    with pytest.raises(InputError, match="holds 2 files"):
        records(path)


def test_parquet_records_lack_the_fields_that_only_others_have(tmp_path):
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), path := tmp_path / "rows.parquet")
    assert list(text.located_records(path))[1] == (f"{path}, record 2", ROWS[1])


def test_a_record_that_is_no_object_is_named(tmp_path):
    (tmp_path / "rows.json").write_text("[{}, 3]")
    with pytest.raises(InputError, match="record 2: each record must be one JSON object"):
        records(tmp_path / "rows.json")
