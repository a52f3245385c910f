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
from propense.io.readers import text
from propense.io.readers.conversions import FieldPath, extract_fields
from propense.io.table import Batch, EmptyInputError

_MAX_DEPTH = 100
"""Nested fields are walked by recursion, which needs a limit."""
_MAX_FIELDS = 20_000
_NOT_FINITE = re.compile(rb'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}])')
"""Python writes these, though JSON has no such numbers. As text they are read like a CSV file's."""
_QUOTE, _BACKSLASH, _COLON, _LINE_FEED, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\:\n{}[]'
_COMMA, _SPACE, _RETURN = b", \r"


def is_json(head: bytes) -> bool:
    """Return whether text starts with a JSON object or an array of them, whatever the file is called."""
    return re.match(rb'\s*(\[\s*\{\s*|\{ *)"[^"\n]*"\s*:|\s*\[\s*\]\s*$', head) is not None


class JsonFile(text.TextPart):
    """One JSON object a line, as analytics tools export events, or one array of objects."""

    def __init__(self, file: text.TextFile) -> None:
        super().__init__(file)
        self._is_array = next(file.chunks(), b"").lstrip().startswith(b"[")
        self._unit = "item" if self._is_array else "line"
        self._paths = self._find_fields()
        parents = {path[:depth] for path in self._paths.values() for depth in range(1, len(path))}
        self.columns = [name for name, path in self._paths.items() if path not in parents]
        if not self.columns:
            raise EmptyInputError(f"{self.name} is empty. It needs one JSON object a line.")

    def _find_fields(self) -> dict[str, FieldPath]:
        """Map the dotted name of every field in the file to its path.

        A field may first appear on any line. Parsing them all would be slow, so each line's structure is hashed, and
        only one line of each structure is parsed.
        """
        paths: dict[str, FieldPath] = {}
        seen: set[int] = set()
        for examples in Executor(pl.thread_pool_size()).stream(self._examples, self._blocks()):
            for structure, (line, content) in examples.items():
                if structure in seen:
                    continue
                seen.add(structure)
                paths |= {".".join(path): path for path in _paths(self._parse_line(line, content))}
                if len(paths) > _MAX_FIELDS:
                    raise InputError(f"{self.name} has more than {_MAX_FIELDS:,} fields. Export only those needed.")
        return paths

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given fields of every object."""
        paths = {name: self._paths[name] for name in columns}
        schema = _text_schema(paths.values())
        for first_line, block in self._blocks():
            frame = extract_fields(self._parse_block(first_line, block, schema), paths)
            yield Batch(frame=frame, locate=partial(self._locate, first_line))

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if self._is_array or not self._file.can_seek:
            return (batch.frame for batch in self.batches(columns))
        paths = {name: self._paths[name] for name in columns}
        schema = _text_schema(paths.values())
        return self._parse_windows(
            lambda window: extract_fields(self._parse_block(1, window, schema), paths), places, n_rows
        )

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        chunks = self._array_as_lines() if self._is_array else self._file.chunks()
        for first_line, block in self._file.to_blocks(chunks):
            if not block.isspace():
                yield first_line, block if b"\n" in block else block.replace(b"\r", b"\n")

    def _array_as_lines(self) -> Iterator[bytes]:
        """Stream an array as JSON Lines. Libraries read an array only whole, and round its long numbers."""
        state = np.zeros(3, np.int64)
        for chunk in self._file.chunks():
            yield _array_to_lines(np.frombuffer(chunk, np.uint8), state).tobytes()
        if state.any():
            raise InputError(f"{self.name} is incomplete: its JSON array is never closed.")

    def _examples(self, numbered: tuple[int, bytes]) -> dict[int, tuple[int, bytes]]:
        """Map the hash of each structure in a block to the number and the text of the first line that has it."""
        first_line, block = numbered
        starts, hashes, depths = _hash_structures(np.frombuffer(block, np.uint8), block.count(b"\n") + 1)
        if depths.max() > _MAX_DEPTH:
            location = f"{self.name}, {self._unit} {first_line + depths.argmax()}"
            raise InputError(f"{location} nests more than {_MAX_DEPTH} levels deep.")
        _, first_indices = np.unique(hashes, return_index=True)
        return {
            hashes[index]: (first_line + index, block[starts[index] : starts[index + 1]])
            for index in np.sort(first_indices)
            if hashes[index]
        }

    def _parse_line(self, line: int, content: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            record = json.loads(content)
            if isinstance(record, dict):
                return record
        shown = content.strip()[:80].decode(errors="replace")
        raise InputError(
            f"{self.name}, {self._unit} {line}: {shown!r} is not a JSON object. "
            "The file must hold one whole object on each line, or one array of objects."
        )

    def _parse_block(self, first_line: int, block: bytes, schema: dict[str, pl.DataType]) -> pl.DataFrame:
        """Parse lines with Polars. Where another value stands in the place of an object, its fields are empty."""
        read = partial(pl.read_ndjson, schema=schema, ignore_errors=True)
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return read(block)
        try:
            return read(_NOT_FINITE.sub(rb'":"\1"', block))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            for line, content in _numbered_lines(first_line, block):
                self._parse_line(line, content)  # It raises for the line at fault, which Polars does not name.
            raise InputError(f"{self.name} cannot be read as JSON Lines: {error}") from None

    def _locate(self, first_line: int, row: int) -> str:
        line, _ = next(islice(_numbered_lines(first_line, self._reread_block(first_line)), row, None))
        return f"{self.name}, {self._unit} {line}"


def _numbered_lines(first_line: int, block: bytes) -> Iterator[tuple[int, bytes]]:
    return ((line, content) for line, content in enumerate(block.splitlines(), first_line) if content.strip())


def _paths(record: dict[str, Any]) -> Iterator[FieldPath]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((name, *below) for below in _paths(value))
        else:
            yield (name,)


def _text_schema(paths: Iterable[FieldPath]) -> dict[str, pl.DataType]:
    """Return the nested schema that holds these fields, each as text."""
    below: dict[str, list[FieldPath]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {name: pl.Struct(_text_schema(rest)) if all(rest) else pl.String() for name, rest in below.items()}


@kernel
def _array_to_lines(chunk: Array, state: Ints) -> Array:
    """Return a chunk of an array's text with one item a line, and with spaces for the outer brackets.

    `state` carries over between chunks, and is updated in place: the depth, and whether the chunk ends inside a
    string and after a backslash.
    """
    lines = chunk.copy()
    depth, in_string, is_escaped = state[0], state[1] > 0, state[2] > 0
    for index in range(len(chunk)):
        byte = chunk[index]
        if in_string:
            in_string = is_escaped or byte != _QUOTE
            is_escaped = byte == _BACKSLASH and not is_escaped
        elif byte == _QUOTE:
            in_string = True
        elif byte in (_LINE_FEED, _RETURN):
            lines[index] = _SPACE
        elif byte == _COMMA and depth == 1:
            lines[index] = _LINE_FEED
        elif byte in (_OPEN, _OPEN_LIST):
            depth += 1
            if depth == 1:
                lines[index] = _SPACE
        elif byte in (_CLOSE, _CLOSE_LIST):
            depth -= 1
            if depth == 0:
                lines[index] = _LINE_FEED
    state[0], state[1], state[2] = depth, in_string, is_escaped
    return lines


@kernel
def _hash_structures(block: Array, n_lines: int) -> tuple[Ints, Ints, Ints]:
    """Hash the structure of each line of JSON: its keys and braces outside lists, but not its values.

    Every byte of a file passes through here, so booleans are added as numbers to spare branches.

    Returns:
        The offset at which each line starts, of shape (n_lines + 1,). Each line's hash, which is 0 for a blank line,
        and its greatest depth of nesting, both of shape (n_lines,).
    """
    starts = np.full(n_lines + 1, len(block))
    hashes = np.zeros(n_lines, np.int64)
    depths = np.zeros(n_lines, np.int64)
    starts[0] = line = index = depth = list_depth = string_hash = 0
    while index < len(block):
        byte = block[index]
        index += 1
        if byte == _QUOTE:
            string_hash = 0
            while index < len(block) and block[index] != _QUOTE and block[index] != _LINE_FEED:
                string_hash = string_hash * 257 + block[index]
                index = index + 1 + (block[index] == _BACKSLASH)
            index += index < len(block) and block[index] == _QUOTE
        elif byte == _LINE_FEED:
            line += 1
            depth = list_depth = 0
            starts[line] = index
        elif byte in (_COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST) or (byte > _SPACE and not depth):
            if not list_depth:  # The string before a colon is a key.
                hashes[line] = (hashes[line] + byte + string_hash * (byte == _COLON)) * 0x2545F4914F6CDD1D
            list_depth += (byte == _OPEN_LIST) - (byte == _CLOSE_LIST)
            depth += (byte in (_OPEN, _OPEN_LIST)) - (byte in (_CLOSE, _CLOSE_LIST))
            depths[line] = max(depths[line], depth)
    return starts, hashes, depths
