"""JSON Lines. Every field is read as text, so long numbers keep all their digits."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from propense.arrays import Array, Ints
from propense.compiled import kernel
from propense.errors import InputError
from propense.io import nested, text
from propense.io.table import Batch
from propense.partitions import Executor

_DEEPEST, _MOST_FIELDS = 100, 20_000
_NOT_FINITE = re.compile(rb'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}])')
"""Python writes these, though JSON has no such numbers. As text they are read like a CSV file's."""
_QUOTE, _BACKSLASH, _COLON, _LINE_FEED, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\:\n{}[]'


class JsonLinesFile(text.TextPart):
    """One JSON object a line, as analytics tools export events."""

    def __init__(self, file: text.TextFile) -> None:
        super().__init__(file)
        self._paths: dict[str, nested.FieldPath] = {}
        seen: set[int] = set()
        # A field may first appear on any line, so one line of every outline is looked at.
        for examples in Executor(pl.thread_pool_size()).stream(self._examples, self._blocks()):
            for line, content in (example for outline, example in examples.items() if outline not in seen):
                self._paths |= {".".join(path): path for path in _paths(self._parsed(line, content))}
                if len(self._paths) > _MOST_FIELDS:
                    raise InputError(f"{self.name} has more than {_MOST_FIELDS:,} fields. Export only those needed.")
            seen.update(examples)
        parents = {path[:depth] for path in self._paths.values() for depth in range(1, len(path))}
        self.columns = [name for name, path in self._paths.items() if path not in parents]
        if not self.columns:
            raise InputError(f"{self.name} is empty. It needs one JSON object a line.")

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given fields of every line."""
        paths = {name: self._paths[name] for name in columns}
        schema = _text_schema(paths.values())
        for line, block in self._blocks():
            yield Batch(nested.extract(self._read(line, block, schema), paths), partial(self._place, line))

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if not self._file.can_seek:
            yield from (batch.frame for batch in self.batches(columns))
            return
        paths = {name: self._paths[name] for name in columns}
        for window in filter(bytes.strip, self._file.windows(places, n_rows)):
            with suppress(InputError):  # The whole read reports it, with the right line.
                yield nested.extract(self._read(1, window, _text_schema(paths.values())), paths)

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for line, block in self._file.blocks():
            if not block.isspace():
                yield line, block if b"\n" in block else block.replace(b"\r", b"\n")

    def _examples(self, numbered: tuple[int, bytes]) -> dict[int, tuple[int, bytes]]:
        """The first line of each outline, with its number."""
        line, block = numbered
        starts, outlines, depths = _outlines(np.frombuffer(block, np.uint8), block.count(b"\n") + 1)
        if depths.max() > _DEEPEST:
            raise InputError(f"{self.name}, line {line + depths.argmax()} nests more than {_DEEPEST} levels deep.")
        firsts = np.sort(np.unique(outlines, return_index=True)[1])
        return {outlines[at]: (line + at, block[starts[at] : starts[at + 1]]) for at in firsts if outlines[at]}

    def _parsed(self, line: int, content: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(record := json.loads(content), dict):
                return record
        raise InputError(
            f"{self.name}, line {line}: {content.strip()[:80].decode(errors='replace')!r} is not a JSON object. "
            "JSON Lines has one whole object on each line; 'jq -c .[]' turns a JSON array into that."
        )

    def _read(self, line: int, block: bytes, schema: dict[str, pl.DataType]) -> pl.DataFrame:
        """Where another value stands in the place of an object, that object's fields are empty."""
        read = partial(pl.read_ndjson, schema=schema, ignore_errors=True)
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return read(block)
        try:
            return read(_NOT_FINITE.sub(rb'":"\1"', block))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            for numbered in _numbered(line, block):
                self._parsed(*numbered)
            raise InputError(f"{self.name} cannot be read as JSON Lines: {error}") from None

    def _place(self, line: int, row: int) -> str:
        """The block is read again, so that a batch need not hold it."""
        block = next(block for first, block in self._blocks() if first == line)
        return f"{self.name}, line {next(islice(_numbered(line, block), row, None))[0]}"


def _numbered(line: int, block: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, content) for number, content in enumerate(block.splitlines(), line) if content.strip())


def _paths(record: dict[str, Any]) -> Iterator[nested.FieldPath]:
    for name, value in record.items():
        yield from ((name, *below) for below in (_paths(value) if isinstance(value, dict) else [()]))


def _text_schema(paths: Iterable[nested.FieldPath]) -> dict[str, pl.DataType]:
    below: dict[str, list[nested.FieldPath]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {name: pl.Struct(_text_schema(rest)) if all(rest) else pl.String() for name, rest in below.items()}


@kernel
def _outlines(block: Array, n_lines: int) -> tuple[Ints, Ints, Ints]:
    """Each line's start; a hash of its keys and braces outside lists, which is 0 if it is blank; and its depth."""
    starts, outlines, depths = (
        np.full(n_lines + 1, len(block)),
        np.zeros(n_lines, np.int64),
        np.zeros(n_lines, np.int64),
    )
    starts[0] = line = at = depth = lists = word = 0
    while at < len(block):
        byte, at = block[at], at + 1
        if byte == _QUOTE:
            word = 0
            while at < len(block) and block[at] != _QUOTE and block[at] != _LINE_FEED:
                word, at = word * 257 + block[at], at + 1 + (block[at] == _BACKSLASH)
            at += at < len(block) and block[at] == _QUOTE
        elif byte == _LINE_FEED:
            line, depth, lists = line + 1, 0, 0
            starts[line] = at
        elif byte in (_COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST) or (byte > 32 and not depth):
            if not lists:
                outlines[line] = (outlines[line] + byte + word * (byte == _COLON)) * 0x2545F4914F6CDD1D
            lists += (byte == _OPEN_LIST) - (byte == _CLOSE_LIST)
            depth += (byte in (_OPEN, _OPEN_LIST)) - (byte in (_CLOSE, _CLOSE_LIST))
            depths[line] = max(depths[line], depth)
    return starts, outlines, depths
