"""Seeded properties of the readers: what was written is read back, and damage gives an error that users can act on."""

import contextlib
import csv
import gzip
import io
import json
import random
import re
import resource
import subprocess
import sys
import zipfile

import forms
import polars as pl
import pytest
from logs import random_log

import propense
from propense import InputError
from propense.io.readers import text
from propense.io.readers.records import flatten_record
from propense.io.sources import open_table
from propense.io.table import Batch, rebatch
from propense.io.values.numbers import NumberColumn

PIECES = ["a", "B7", "007", "é", "数据", "x y", ",", ";", "|", "\t", '"', "\n", "'", "\\", ":", "{", "]", "NA"]


def word(rng):
    return "w" + "".join(rng.choices(PIECES, k=rng.randrange(4))) + "z"


def cells(source, **options):
    table = open_table(source, **options)
    return pl.concat(batch.frame for batch in table.batches(table.columns))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 11)


@pytest.mark.parametrize("seed", range(40))
def test_delimited_text_is_read_as_pythons_csv_wrote_it(seed, tmp_path):
    rng = random.Random(seed)
    names = [f"name{index}" for index in range(rng.randrange(2, 7))]
    rows = [tuple(word(rng) for _ in names) for _ in range(rng.randrange(1, 300))]
    dialect = {
        "delimiter": rng.choice(",;\t|"),
        "lineterminator": rng.choice(["\n", "\r\n"]),
        "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
    csv.writer(buffer := io.StringIO(), **dialect).writerows([names, *rows])
    content, name = (
        buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])),
        rng.choice(["t.csv", "t.csv.gz"]),
    )
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert cells(tmp_path / name).rows() == rows


@pytest.mark.parametrize("seed", range(20))
def test_json_lines_has_every_field_of_every_line(seed, tmp_path):
    rng = random.Random(seed)

    def record(depth):
        fields = {f"key{rng.randrange(30) ** 2 // 100}": word(rng) for _ in range(rng.randrange(1, 3))}
        return fields | {f"in{rng.randrange(2)}": record(depth + 1) for _ in range(rng.random() < 0.4 - 0.1 * depth)}

    records = [record(0) for _ in range(200)]
    lines = (json.dumps(fields, ensure_ascii=seed % 2, separators=(",", " : "[: seed % 2 + 2])) for fields in records)
    (tmp_path / "t.jsonl").write_text("\n".join(lines), "utf-8")
    read = [{name: value for name, value in row.items() if value} for row in cells(tmp_path / "t.jsonl").to_dicts()]
    assert read == list(map(flatten_record, records))


@pytest.mark.parametrize("seed", range(10))
def test_numbers_are_read_in_either_notation(seed):
    rng = random.Random(seed)
    numbers = [round(rng.gauss(0, 10 ** rng.randrange(7)), 2) for _ in range(50)]
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    written = [f"{rng.choice(['', '$', '€ '])}{number:,.2f}".translate(marks) for number in numbers]
    table = open_table(pl.DataFrame({"x": written}))
    assert NumberColumn(table, "x", None).read(next(table.batches(["x"]))).to_list() == numbers


@pytest.mark.parametrize("seed", range(10))
def test_resized_batches_keep_their_rows_places_and_seams(seed):
    rng, batches, first = random.Random(seed), [], 0
    for _ in range(20):
        rows = range(first, first := first + rng.randrange(1, 30))
        batches.append(Batch(pl.DataFrame({"row": rows}), lambda index, rows=rows: str(rows[index]), (0,)))
    parts = [batch.filter(batch.frame["row"] % 3 > -seed % 2 - 1) for batch in rebatch(batches, 10, 17)]
    assert all(part.frame.height <= 17 for part in parts)
    kept = [row for row in range(first) if row % 3 > -seed % 2 - 1]
    assert [int(part.locate(index)) for part in parts for index in range(part.frame.height)] == kept
    if len(kept) == first:
        assert [part.frame["row"][index] for part in parts for index in part.file_starts] == [
            batch.frame["row"][0] for batch in batches
        ]


def parquet(table, folder):
    table.write_parquet(folder / "data.parquet")
    return folder / "data.parquet"


@pytest.mark.parametrize("form", [forms.clean, parquet, *forms.FORMS[:-1]], ids=lambda form: form.__name__)
def test_a_damaged_file_is_read_or_refused(form, tmp_path):
    rng, path, refused = random.Random(0), form(random_log(0, rows=40), tmp_path), 0
    whole = path.read_bytes()
    for _ in range(40):
        index = rng.randrange(len(whole))
        rest = rng.choice([b"", whole[index + 1 :], whole[index + 50 :]])
        path.write_bytes(whole[:index] + rng.choice([b"", b"\0", b'"', b"\n", b",", rng.randbytes(3)]) + rest)
        refused += 1
        with contextlib.suppress(InputError):
            propense.snapshots(path, features="core")
            refused -= 1
    assert refused


def _a_workbook_that_hides_its_size(path):
    pl.DataFrame({"user": ["a"], "date": ["2026-08-01"]}).write_excel(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            far = b'<row r="200000"><c r="XFD200000"><v>1</v></c></row></sheetData>'
            target.writestr(name, source.read(name).replace(b"</sheetData>", far))


def _a_model_that_claims_a_huge_array(path):
    propense.train_match(propense.simulate_interactions(30, 20), model="popular").save(path)
    path.write_bytes(re.sub(rb"'shape': \(513,\), } {9}", b"'shape': (513000000000,), }", path.read_bytes()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("endless.csv.gz", lambda path: path.write_bytes(gzip.compress(b"x" * 2**24) * 600), "longer than 64 MB"),
        ("far.xlsx", _a_workbook_that_hides_its_size, "200,000 rows by 16,384 columns"),
        ("deep.jsonl", lambda path: path.write_text('{"a":' * 10**6), "more than 100 levels"),
        ("wide.jsonl", lambda path: path.write_text("".join(f'{{"k{n}":1}}\n' for n in range(10**5))), "20,000 fields"),
        ("huge.propense", _a_model_that_claims_a_huge_array, "damaged"),
    ],
)
def test_past_a_limit_the_refusal_is_clear_within_three_gigabytes(name, write, message, tmp_path):
    write(tmp_path / name)
    capped = f"import resource; resource.setrlimit({resource.RLIMIT_DATA}, (3 << 30,) * 2); import propense.__main__"
    words = ["report"] if name.endswith(".propense") else ["snapshots", "--threads", "2"]
    result = subprocess.run(
        [sys.executable, "-c", capped, *words, tmp_path / name], capture_output=True, text=True, check=False
    )
    assert result.returncode == 2
    assert message in result.stderr
