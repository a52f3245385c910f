"""libsvm and libffm files, as a ``label`` column and a ``features`` column of ``index:value`` lists."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from propense.core.errors import InputError
from propense.io.readers import text
from propense.io.table import Batch

_PAIR = r"[^\s:,;]+(?::[^\s:,;]+)?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = rf"^(?:[-+]?[\d.]+|{_PAIR})(?:\s+{_PAIR})*$"
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")
"""A time reads like a pair, so a log without a header could pass for libsvm."""


def is_libsvm(head: bytes) -> bool:
    """Whether the first lines are each a label and pairs, whatever the file is called."""
    lines = [
        line
        for raw in head[: 1 << 16].splitlines()[:20]
        if (line := raw.partition(b"#")[0].decode(errors="replace").strip())
    ]
    if lines and _TIME.search(lines[0]):
        return False
    return any(":" in line for line in lines[:5]) and all(
        re.match(_LINE, line) for line in lines[: max(len(lines) - 1, 1)][:3]
    )


class LibsvmFile(text.TextPart):
    """Indices are names like any others, so 4000000000 needs no table of that size."""

    def __init__(self, file: text.TextFile) -> None:
        super().__init__(file)
        has_queries = b" qid:" in file.head()
        self.columns = ["label", *["qid"] * has_queries, "features"]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every line that is not empty or a comment."""
        return (self._parse(first, block, columns) for first, block in self._file.blocks())

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if not self._file.can_seek:
            yield from (batch.frame for batch in self.batches(columns))
            return
        for window in filter(bytes.strip, self._file.windows(places, n_rows)):
            with suppress(InputError):  # The whole read reports it, with the right line.
                yield self._parse(1, window, columns).frame

    def _parse(self, first: int, block: bytes, columns: Sequence[str]) -> Batch:
        content = pl.col("line").str.replace("#.*", "").str.strip_chars()
        words = pl.col("line").str.replace(r"\sqid:\S+", "").str.extract_all(r"\S+:\S+")
        parts = {
            "label": pl.col("line").str.extract(r"^([^\s:]+)(\s|$)"),
            "qid": pl.col("line").str.extract(r"\sqid:(\S+)"),
            "features": words.list.join("|"),
        }
        lines = pl.DataFrame({"line": block.decode().splitlines()}).with_row_index("number", first)
        lines = lines.with_columns(content).filter(pl.col("line") != "")
        for number, line in lines.filter(~pl.col("line").str.contains(_LINE)).head(1).rows():
            bad = next((word for word in line.split()[1:] if not re.fullmatch(_PAIR, word)), line.split()[0])
            raise InputError(f"{self.name}, line {number}: {bad[:80]!r} is not a label or an index:value pair.")
        return Batch(lines.select(**{name: parts[name] for name in columns}), partial(self._place, lines["number"]))

    def _place(self, numbers: pl.Series, row: int) -> str:
        return f"{self.name}, line {numbers[row]}"
