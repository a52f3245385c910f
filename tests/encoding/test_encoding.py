import gzip

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.encoding.fields import Field
from propense.encoding.raw import RawFeatures, to_cells
from propense.io.sources import open_table


def raw_of(table, *fields):
    return RawFeatures(
        to_cells(table, fields, table.get_column, table.get_column), (), np.empty((table.height, 0), int)
    )


def fingerprints(values):
    return raw_of(pl.DataFrame({"a": values}), Field("a", "id")).main.ids[:, 0].tolist()


@pytest.mark.parametrize("digits", [1, 5, 6, 7, 9, 10, 11, 12, 13, 15])
def test_every_spelling_of_an_id_has_one_fingerprint(digits):
    number = int("123456789012345"[:digits])
    spellings = [number, float(number), f"{number}.0", f"{number},00", f" {number}", f"{number} ", f"{number}\xa0"]
    assert {fingerprints([value])[0] for value in spellings} == set(fingerprints([str(number)]))


def test_different_ids_have_different_fingerprints():
    ids = ["007", "7", "16777216", "16777217", "9007199254740993", "NA", "", *map(str, range(100, 200_000))]
    assert len(set(fingerprints(ids))) == len(ids)
    assert fingerprints(["", None, " "]) == fingerprints([""]) * 3


def test_lists_in_any_form_give_the_same_items():
    def block(values, kind):
        return [part.tolist() for part in raw_of(pl.DataFrame({"a": values}), Field("a", kind)).main.lists[0]]

    assert block(["1|2", None, "", "3"], "list") == block([[1, 2], None, [], [3]], "list")
    starts, items, sizes = block(["a:3 | b:1", "a", "a:0"], "counts")
    assert (starts, items[0] == items[2]) == ([0, 2, 3, 3], True)
    assert sizes == pytest.approx([2 / 5**0.5, 1 / 5**0.5, 1])


def rows_of(path):
    table = open_table(path)
    return table.columns, pl.concat(batch.frame for batch in table.batches(table.columns)).rows()


def test_libsvm_and_libffm(tmp_path):
    (tmp_path / "a.txt").write_text("\ufeff+1 4000000000:1 3:0.5 # remark\n-1\n\n-1 2:1e9 \n")
    (tmp_path / "b.ffm.gz").write_bytes(gzip.compress(b"1 qid:7 0:5:1 1:9:0.5\n"))
    assert rows_of(tmp_path / "a.txt") == (
        ["label", "features"],
        [("+1", "4000000000:1|3:0.5"), ("-1", ""), ("-1", "2:1e9")],
    )
    assert rows_of(tmp_path / "b.ffm.gz") == (["label", "qid", "features"], [("1", "7", "0:5:1|1:9:0.5")])
    (tmp_path / "c.svm").write_text("1 1:1\n0 2:one\n")
    with pytest.raises(InputError, match="line 2: '2:one'"):
        rows_of(tmp_path / "c.svm")


def test_a_huge_libsvm_index_needs_no_huge_table(tmp_path):
    (tmp_path / "a.svm").write_text("1 4000000000:1 3:1\n-1 3:1 2:1e9\n-1\n" * 100)
    model = propense.train_clicks(tmp_path / "a.svm")
    model.save(tmp_path / "m")
    assert (model.score(tmp_path / "a.svm")["probability"].head(3) > 0.5).to_list() == [True, False, False]
    assert (tmp_path / "m").stat().st_size < 100_000


def test_criteos_files_have_no_header(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    rows = [
        [str(label), "", *map(str, rng.integers(9, size=12)), f"{label}a", *["68fd1e64"] * 24, ""] for label in labels
    ]
    (tmp_path / "train.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "test.txt").write_text("".join("\t".join(row[1:]) + "\n" for row in rows))
    scores = propense.train_clicks(tmp_path / "train.txt", model="lr", trust="C1").score(tmp_path / "test.txt")
    assert (scores.columns[0], scores.columns[38]) == ("I1", "C26")
    assert np.array_equal(scores["probability"] > 0.5, labels)
