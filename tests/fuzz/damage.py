"""Strategies that damage valid inputs. Noise alone would stop at a parser's first check."""

import copy
import decimal
import io
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy
from hypothesis import strategies as st

# JSON that `json.dumps` cannot write. A string "@name@" stands for each until the text is made.
RAW = {
    "deep": "[" * 3000,
    "nested": '{"a":' * 210 + "1" + "}" * 210,
    "overflow": "1e999",
    "long": "9" * 400,
    "longer": "9" * 5000,
}
WORDS = (
    *("", " ", "0", "-1", "1,5", "1.234,5", "٣", "²", "inf", "%", "\0", "\ud83d", "\r", "{}", "[1"),
    *("user", "assistant", "tool", "role", "content", "name", "function", "arguments", "type"),
    *("id", "gold", "group", "real", "zero", "resid_post", "edit", "k"),
)
SNIPPETS = (*"\"',;\t|\n\r\0{}[]()\\:=-*\ufeff", "sep=", "1j", "...", "{1}", "b''", "\\ud83d")
SNIPPETS += ("NaN", "-" * 7000, *RAW.values())
CELLS = [
    *map(pa.scalar, (b"\xff", [1, 2], [], [[1.5]], {"a": [1]}, [{"a": b"x"}], float("inf"), True)),
    *map(pa.scalar, (np.float16(1), np.uint64(2**64 - 1), decimal.Decimal("1.50"))),
    *(pa.scalar(2**62, kind) for kind in (pa.timestamp("ms"), pa.duration("s"))),
    *(pa.scalar(0, pa.timestamp("us", zone)) for zone in ("UTC", "Nowhere")),
    pa.scalar(2**31 - 1, pa.date32()),
    pa.scalar([("a", 1)], pa.map_(pa.string(), pa.int8())),
]

scalars = st.one_of(
    st.sampled_from([None, True, False, 0, 1, -1, 2.0, 0.5, 2**63, -(2**70), 1e308, float("nan")]),
    st.sampled_from(WORDS),
    st.sampled_from([f"@{name}@" for name in RAW]),
    st.text(max_size=5),
)
structures = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
    ),
    max_leaves=5,
)


def to_text(value):
    text = json.dumps(value)
    return re.sub(rf'\\*"@({"|".join(RAW)})@\\*"', lambda match: RAW[match[1]], text)


def _places(value):
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def values(draw, valid):
    """`valid`, with one to three parts replaced, dropped, wrapped, repeated or renamed."""
    root = [json.loads(json.dumps(valid))]
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(root))[::-1]  # Hypothesis favours the first, and the root is dull.
        parent, key = places[draw(st.integers(0, len(places) - 1))]
        old = parent[key]
        edit = draw(st.sampled_from(["scalar", "scalar", "any", "drop", "wrap", "text", "copy"]))
        if edit == "drop" and parent is not root:
            del parent[key]
        elif edit == "copy" and isinstance(parent, dict):
            name = draw(st.sampled_from([*WORDS, key.upper()]))
            parent[name] = copy.deepcopy(old) if draw(st.booleans()) else parent.pop(key)
        elif edit == "copy":
            parent.append(copy.deepcopy(old))
        elif edit in ("wrap", "text"):
            parent[key] = [old] if edit == "wrap" else json.dumps(old)
        else:
            parent[key] = draw(scalars if edit == "scalar" else structures)
    return root[0]


@st.composite
def content(draw, valid):
    """The bytes `valid`, with one to three cuts, flipped bits, deletions or insertions."""
    data = bytearray(valid)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        edit = draw(st.sampled_from(["insert", "replace", "flip", "flip", "delete", "cut"]))
        if edit == "flip" and at < len(data):
            data[at] ^= 1 << draw(st.integers(0, 7))
        elif edit in ("delete", "cut"):
            del data[at : at + draw(st.integers(1, 20)) if edit == "delete" else None]
        else:
            data[at : at + (edit == "replace")] = draw(st.sampled_from(SNIPPETS)).encode()
    return bytes(data)


def json_file(valid):
    return values(valid).map(lambda v: to_text(v).encode()) | content(json.dumps(valid).encode())


def json_lines(rows):
    def lines(value):
        return "\n".join(map(to_text, value if isinstance(value, list) else [value])).encode()

    return st.one_of(values(rows).map(lines), values(rows).map(lines), content(lines(rows)))


@st.composite
def tensors(draw, valid):
    """The arrays `valid`, with one dropped, renamed, or given another shape, dtype or content."""
    arrays = dict(valid)
    name = draw(st.sampled_from(sorted(arrays)))
    old = arrays.pop(name)
    changes = [old.ravel()[:0], old.ravel()[1:], old[None], old.T, old.ravel()[0], old * np.nan]
    changes += [old > 0, old * 0, old.astype(np.complex64), old.astype(np.float64) * 1e300, None]
    if (new := changes[draw(st.integers(0, len(changes) - 1))]) is not None:
        names = [name, name, name, name + "0", "layer.-1", "layer.x", "layer." + "9" * 30]
        arrays[draw(st.sampled_from(names))] = np.array(new, order="C")
    return arrays


def safetensors_file(path):
    """The file at `path`, with its settings, its tensors or its bytes damaged."""
    arrays = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        ((key, text),) = file.metadata().items()

    def with_settings(settings):
        return safetensors.numpy.save(arrays, {key: to_text(settings)})

    return st.one_of(
        values(json.loads(text)).map(with_settings),
        tensors(arrays).map(lambda changed: safetensors.numpy.save(changed, {key: text})),
        content(path.read_bytes()),
    )


def parquet(table):
    pyarrow.parquet.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


@st.composite
def parquet_file(draw, rows):
    """The `rows`, with one column of another Arrow type, or with pandas' notes on them damaged."""
    table = pa.Table.from_pandas(pd.DataFrame(rows))
    if draw(st.booleans()):
        notes = to_text(draw(values(table.schema.pandas_metadata)))
        return parquet(table.replace_schema_metadata({"pandas": notes}))
    cell, at = draw(st.sampled_from(CELLS)), draw(st.integers(0, table.num_columns - 1))
    column = pa.array([cell if draw(st.booleans()) else None for _ in rows], cell.type)
    return parquet(table.set_column(at, table.column_names[at], column).replace_schema_metadata())


def npz(arrays, save=np.savez):
    save(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()
