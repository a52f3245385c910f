"""libsvm and libffm files, as a ``label`` column and a ``features`` column of ``index:value`` lists."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from propense.core.errors import InputError
from propense.io.readers import text
from propense.io.table import Batch

_PAIR = r"[^\s:,;]+(?::[^\s:,;]+)?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = rf"^(?:[-+]?[\d.]+|{_PAIR})(?:\s+{_PAIR})*$"
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")
"""A time reads like a pair, so a log without a header could pass for libsvm."""


def is_libsvm(head: bytes) -> bool:
    """Return whether the first lines are each a label and pairs, whatever the file is called."""
    uncommented = (line.partition(b"#")[0] for line in head[: 1 << 16].splitlines()[:20])
    lines = list(filter(None, (line.decode(errors="replace").strip() for line in uncommented)))
    if not any(":" in line for line in lines[:5]) or _TIME.search(lines[0]):
        return False
    whole_lines = lines[:-1] or lines  # The last may be cut short.
    return all(re.match(_LINE, line) for line in whole_lines[:3])


class LibsvmFile(text.TextPart):
    """A file of sparse rows. Indices are names like any others, so 4000000000 needs no table of that size."""

    def __init__(self, file: text.TextFile) -> None:
        super().__init__(file)
        has_queries = b" qid:" in file.head()
        self.columns = ["label", "qid", "features"] if has_queries else ["label", "features"]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every line that is not empty or a comment."""
        return (self._parse(first_line, block, columns) for first_line, block in self._blocks())

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if not self._file.can_seek:
            return (batch.frame for batch in self.batches(columns))
        return self._parse_windows(lambda window: self._parse(1, window, columns).frame, places, n_rows)

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        return self._file.blocks()

    def _parse(self, first_line: int, block: bytes, columns: Sequence[str]) -> Batch:
        content = pl.col("content")
        lines = pl.DataFrame({"content": block.decode().splitlines()}).with_row_index("line", offset=first_line)
        lines = lines.with_columns(content.str.replace("#.*", "").str.strip_chars()).filter(content != "")
        malformed = lines.filter(~content.str.contains(_LINE))
        if malformed.height:
            label, *pairs = malformed["content"][0].split()
            bad = next((pair for pair in pairs if not re.fullmatch(_PAIR, pair)), label)
            raise InputError(
                f"{self.name}, line {malformed['line'][0]}: {bad[:80]!r} is not a label or an index:value pair."
            )
        expressions = {
            "label": content.str.extract(r"^([^\s:]+)(\s|$)"),
            "qid": content.str.extract(r"\sqid:(\S+)"),
            "features": content.str.replace(r"\sqid:\S+", "").str.extract_all(r"\S+:\S+").list.join("|"),
        }
        line_numbers = lines["line"]
        return Batch(
            frame=lines.select(**{name: expressions[name] for name in columns}),
            locate=lambda row: f"{self.name}, line {line_numbers[row]}",
        )
