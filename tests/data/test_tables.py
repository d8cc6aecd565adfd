"""Tables as Excel and Windows save them, and the limits on their size."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

from sakiko_jax import InputError
from sakiko_jax.data import columns, records, text, workbook
from sakiko_jax.data.tables import read_table

GRID = [["id", "city", "size", "wrong"], [1, "Zürich", 2.5, True], [2, "NA", None, False]]
CSV = "id;city;size;wrong\r\n1;Zürich;2.5;true\r\n2;NA;;false\r\n"


def cells(path):
    frame = read_table(path, ["wrong"])
    return {name: columns.text(frame, name, gaps=True).fillna("").tolist() for name in frame}


EXPECTED = {
    "id": ["1", "2"],
    "city": ["Zürich", "NA"],
    "size": ["2.5", ""],
    "wrong": ["true", "false"],
}


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode("cp1252")),
        ("a.txt", CSV.replace(";", "\t").encode("utf-16")),
        ("a.csv.gz", gzip.compress(CSV.encode("utf-8-sig"))),
        ("a.csv", CSV.replace("\n", "").encode()),
        ("a.csv", f"```csv\n{CSV}```\n".encode()),
        ("a.parquet.gz", gzip.compress(pd.DataFrame(GRID[1:], columns=GRID[0]).to_parquet())),
    ],
    ids=range(6),
)
def test_each_way_of_saving_gives_the_same_cells(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert cells(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    "title",
    [
        "March;;;\n;;;\n",
        "# Run 3, of March, by Ada, on one, small GPU\n",
        "Outcome;wrong\n",
        '"A\nB";\n',
    ],
)
def test_a_title_is_left_out_and_named(tmp_path, title):
    (tmp_path / "a.csv").write_bytes((title + CSV).encode())
    with pytest.warns(UserWarning, match="above the header"):
        assert cells(tmp_path / "a.csv") == EXPECTED


def test_a_header_with_unnamed_columns_is_no_title(tmp_path):
    (tmp_path / "a.csv").write_text(",,wrong\nx,y,yes\nz,w,no\n")
    assert cells(tmp_path / "a.csv") == {"wrong": ["yes", "no"]}


def test_a_row_of_totals_is_left_out_but_not_a_value_named_total(tmp_path):
    (tmp_path / "a.csv").write_bytes((CSV + "Total;;2,5;1\n").encode())
    with pytest.warns(UserWarning, match="totals"):
        assert cells(tmp_path / "a.csv") == EXPECTED
    (tmp_path / "a.csv").write_text("op,wrong\nsum,1\nsum,0\n")
    assert cells(tmp_path / "a.csv")["wrong"] == ["1", "0"]


def test_a_workbooks_table_is_found_by_its_header(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=[["March"], [], *GRID])
    with pytest.warns(UserWarning, match="only the sheet 'data'|above the header"):
        assert cells(path) == EXPECTED
    with pytest.raises(InputError, match="each of the sheets old, new"):
        cells(save_workbook(path, old=GRID, new=GRID))


def test_five_thousand_long_headers_are_read(tmp_path):
    names = [f"a_descriptor_with_a_long_name_{i}" for i in range(5000)]
    (tmp_path / "a.csv").write_text(",".join(names) + "\n" + ",".join("1" * 5000) + "\n")
    assert read_table(tmp_path / "a.csv").columns.tolist() == names


def test_limits_are_checked_before_the_table_is_built(tmp_path, monkeypatch):
    book = save_workbook(tmp_path / "a.xlsx", data=GRID)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    monkeypatch.setattr(workbook, "python_calamine", None)
    monkeypatch.setattr(records, "pd", None)
    with pytest.raises(InputError, match="the limit for a workbook"):
        read_table(book)
    for keys, message in ((21_000, "20,000 columns"), (11_000, "absent fields")):
        rows = [{f"k{i}": 1} for i in range(keys)]
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (tmp_path / "a.json").write_text(json.dumps(rows))
        for name in ("a.jsonl", "a.json"):
            with pytest.raises(InputError, match=message):
                read_table(tmp_path / name)
    monkeypatch.setattr(text, "MAX_ROWS", 2)
    for name in ("b.csv", "b.jsonl"):
        (tmp_path / name).write_text("a\nnot,parsed\n" * 2)
        with pytest.raises(InputError, match="limit of 2 rows"):
            read_table(tmp_path / name)
