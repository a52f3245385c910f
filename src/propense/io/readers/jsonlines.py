"""JSON Lines and JSON arrays. Every field is read as text, so long numbers keep all their digits."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.io.readers import nested, text
from propense.io.table import Batch, EmptyInputError

_DEEPEST, _MOST_FIELDS = 100, 20_000
_NOT_FINITE = re.compile(rb'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}])')
"""Python writes these, though JSON has no such numbers. As text they are read like a CSV file's."""
_QUOTE, _BACKSLASH, _COLON, _LINE_FEED, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\:\n{}[]'
_COMMA, _SPACE, _RETURN = b", \r"


def is_json(head: bytes) -> bool:
    """Whether text starts with a JSON object or an array of them, whatever the file is called."""
    return re.match(rb'\s*(\[\s*\{\s*|\{ *)"[^"\n]*"\s*:|\s*\[\s*\]\s*$', head) is not None


class JsonFile(text.TextPart):
    """One JSON object a line, as analytics tools export events, or one array of objects."""

    def __init__(self, file: text.TextFile) -> None:
        super().__init__(file)
        self._is_array = next(file.pieces(), b"").lstrip().startswith(b"[")
        self._unit = "item" if self._is_array else "line"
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
            raise EmptyInputError(f"{self.name} is empty. It needs one JSON object a line.")

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given fields of every line."""
        paths = {name: self._paths[name] for name in columns}
        schema = _text_schema(paths.values())
        for line, block in self._blocks():
            yield Batch(nested.extract(self._read(line, block, schema), paths), partial(self._place, line))

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if self._is_array or not self._file.can_seek:
            yield from (batch.frame for batch in self.batches(columns))
            return
        paths = {name: self._paths[name] for name in columns}
        for window in filter(bytes.strip, self._file.windows(places, n_rows)):
            with suppress(InputError):  # The whole read reports it, with the right line.
                yield nested.extract(self._read(1, window, _text_schema(paths.values())), paths)

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for line, block in self._file.cut(self._array_as_lines() if self._is_array else self._file.pieces()):
            if not block.isspace():
                yield line, block if b"\n" in block else block.replace(b"\r", b"\n")

    def _array_as_lines(self) -> Iterator[bytes]:
        """Libraries read an array only whole, and round its long numbers. As lines it is streamed like any others."""
        state = np.zeros(3, np.int64)
        for piece in self._file.pieces():
            yield _break_array(np.frombuffer(piece, np.uint8), state).tobytes()
        if state.any():
            raise InputError(f"{self.name} is incomplete: its JSON array is never closed.")

    def _examples(self, numbered: tuple[int, bytes]) -> dict[int, tuple[int, bytes]]:
        """The first line of each outline, with its number."""
        line, block = numbered
        starts, outlines, depths = _outlines(np.frombuffer(block, np.uint8), block.count(b"\n") + 1)
        if depths.max() > _DEEPEST:
            place = f"{self.name}, {self._unit} {line + depths.argmax()}"
            raise InputError(f"{place} nests more than {_DEEPEST} levels deep.")
        firsts = np.sort(np.unique(outlines, return_index=True)[1])
        return {outlines[at]: (line + at, block[starts[at] : starts[at + 1]]) for at in firsts if outlines[at]}

    def _parsed(self, line: int, content: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(record := json.loads(content), dict):
                return record
        shown = content.strip()[:80].decode(errors="replace")
        raise InputError(
            f"{self.name}, {self._unit} {line}: {shown!r} is not a JSON object. "
            "The file must hold one whole object on each line, or one array of objects."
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
        return f"{self.name}, {self._unit} {next(islice(_numbered(line, block), row, None))[0]}"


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
def _break_array(piece: Array, state: Ints) -> Array:
    """Return a piece of an array's text with one item a line, and with spaces for the outer brackets.

    `state` carries over between pieces, and is updated in place: the depth, and whether the piece ends inside a
    string and after a backslash.
    """
    lines = piece.copy()
    depth, in_string, is_escaped = state[0], state[1] > 0, state[2] > 0
    for at in range(len(piece)):
        byte = piece[at]
        if in_string:
            in_string = is_escaped or byte != _QUOTE
            is_escaped = byte == _BACKSLASH and not is_escaped
        elif byte == _QUOTE:
            in_string = True
        elif byte in (_LINE_FEED, _RETURN):
            lines[at] = _SPACE
        elif byte == _COMMA and depth == 1:
            lines[at] = _LINE_FEED
        elif byte in (_OPEN, _OPEN_LIST):
            depth += 1
            if depth == 1:
                lines[at] = _SPACE
        elif byte in (_CLOSE, _CLOSE_LIST):
            depth -= 1
            if depth == 0:
                lines[at] = _LINE_FEED
    state[0], state[1], state[2] = depth, in_string, is_escaped
    return lines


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
