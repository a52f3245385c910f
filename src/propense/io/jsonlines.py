"""JSON Lines. Every field is read as text, so long numbers keep all their digits."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from propense.errors import InputError
from propense.io import nested, text
from propense.io.table import Batch

_NOT_FINITE = re.compile(rb'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}])')
"""Python writes these, though JSON has no such numbers. As text they are read like a CSV file's."""


class JsonLinesFile:
    """One JSON object a line, as analytics tools export events."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name = str(path)
        self._path, self._encoding = path, encoding
        self._paths: dict[str, nested.FieldPath] = {}
        # A field may first appear on any line, so every line is looked at.
        for line, block in self._blocks():
            with self._naming_the_bad_line(line, block):
                self._paths |= nested.leaves(pl.scan_ndjson(block, infer_schema_length=None).collect_schema())
        parents = {path[:depth] for path in self._paths.values() for depth in range(1, len(path))}
        self.columns = [name for name, path in self._paths.items() if path not in parents]
        if not self.columns:
            raise InputError(f"{self.name} is empty. It needs one JSON object a line.")

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given fields of every line."""
        paths = {name: self._paths[name] for name in columns}
        schema = _text_schema(paths.values())
        for line, block in self._blocks():
            with self._naming_the_bad_line(line, block):
                frame = pl.read_ndjson(block, schema=schema)
            yield Batch(nested.extract(frame, paths), partial(self._place, line, block))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for line, block in text.blocks(self._path, self._encoding):
            if not block.isspace():
                lines = block if b"\n" in block else block.replace(b"\r", b"\n")
                yield line, _NOT_FINITE.sub(rb'":"\1"', lines) if b"NaN" in lines or b"Infinity" in lines else lines

    def _place(self, line: int, block: bytes, row: int) -> str:
        number, _ = next(islice(_numbered(line, block), row, None))
        return f"{self.name}, line {number}"

    @contextmanager
    def _naming_the_bad_line(self, line: int, block: bytes) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            for number, content in _numbered(line, block):
                if not _is_object(content):
                    raise InputError(
                        f"{self.name}, line {number}: {content[:80].decode(errors='replace')!r} is not "
                        "a JSON object. JSON Lines has one whole object on each line; "
                        "'jq -c .[]' turns a JSON array into that."
                    ) from None
            raise InputError(f"{self.name} cannot be read as JSON Lines: {error}") from None


def _numbered(line: int, block: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, content) for number, content in enumerate(block.splitlines(), line) if content.strip())


def _is_object(content: bytes) -> bool:
    try:
        return isinstance(json.loads(content), dict)
    except (ValueError, RecursionError):
        return False


def _text_schema(paths: Iterable[nested.FieldPath]) -> dict[str, pl.DataType]:
    below: dict[str, list[nested.FieldPath]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {name: pl.Struct(_text_schema(rest)) if all(rest) else pl.String() for name, rest in below.items()}
