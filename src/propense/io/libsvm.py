"""libsvm and libffm files, as a ``label`` column and a ``features`` column of ``index:value`` lists."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from propense.errors import InputError
from propense.io import text
from propense.io.table import Batch

_PAIR = r"[^\s:,;]+(?::[^\s:,;]+)?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = rf"^(?:[-+]?[\d.]+|{_PAIR})(?:\s+{_PAIR})*$"


def is_libsvm(path: Path, encoding: str | None) -> bool:
    """Whether the first lines are each a label and pairs, whatever the file is called."""
    _, block = next(text.blocks(path, encoding), (1, b""))
    lines = [
        line
        for raw in block[: 1 << 16].splitlines()[:20]
        if (line := raw.partition(b"#")[0].decode(errors="replace").strip())
    ]
    return any(":" in line for line in lines[:5]) and all(
        re.match(_LINE, line) for line in lines[: max(len(lines) - 1, 1)][:3]
    )


class LibsvmFile:
    """Indices are names like any others, so 4000000000 needs no table of that size."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name = str(path)
        self._path, self._encoding = path, encoding
        has_queries = b" qid:" in next(text.blocks(path, encoding), (1, b""))[1]
        self.columns = ["label", *["qid"] * has_queries, "features"]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every line that is not empty or a comment."""
        content = pl.col("line").str.replace("#.*", "").str.strip_chars()
        words = pl.col("line").str.replace(r"\sqid:\S+", "").str.extract_all(r"\S+:\S+")
        parts = {
            "label": pl.col("line").str.extract(r"^([^\s:]+)(\s|$)"),
            "qid": pl.col("line").str.extract(r"\sqid:(\S+)"),
            "features": words.list.join("|"),
        }
        for first, block in text.blocks(self._path, self._encoding):
            lines = pl.DataFrame({"line": block.decode().splitlines()}).with_row_index("number", first)
            lines = lines.with_columns(content).filter(pl.col("line") != "")
            for number, line in lines.filter(~pl.col("line").str.contains(_LINE)).head(1).rows():
                bad = next((word for word in line.split()[1:] if not re.fullmatch(_PAIR, word)), line.split()[0])
                raise InputError(f"{self.name}, line {number}: {bad[:80]!r} is not a label or an index:value pair.")
            yield Batch(lines.select(**{name: parts[name] for name in columns}), partial(self._place, lines["number"]))

    def _place(self, numbers: pl.Series, row: int) -> str:
        return f"{self.name}, line {numbers[row]}"
