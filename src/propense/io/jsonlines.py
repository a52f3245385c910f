"""JSON Lines. Every field is read as text, so long numbers keep all their digits."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from propense.arrays import Array, Ints
from propense.compiled import kernel
from propense.errors import InputError
from propense.io import nested, text
from propense.io.table import Batch
from propense.partitions import Executor

Result = TypeVar("Result")

_DEEPEST, _MOST_FIELDS = 100, 20_000
_NOT_FINITE = re.compile(rb'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}])')
"""Python writes these, though JSON has no such numbers. As text they are read like a CSV file's."""
_QUOTE, _BACKSLASH, _COLON, _LINE_FEED, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\:\n{}[]'


class JsonLinesFile:
    """One JSON object a line, as analytics tools export events."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name = str(path)
        self._path, self._encoding = path, encoding
        self._paths: dict[str, nested.FieldPath] = {}
        seen: set[int] = set()
        # A field may first appear on any line, so one line of every outline is looked at.
        for line, block, examples in Executor(pl.thread_pool_size()).stream(self._examples, self._blocks()):
            new = [example for outline, example in examples.items() if outline not in seen]
            for first in range(0, len(new), 1000):
                self._paths |= self._parsed(_fields, b"\n".join(new[first : first + 1000]), line, block)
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
        read = partial(pl.read_ndjson, schema=_text_schema(paths.values()))
        for line, block in self._blocks():
            frame = self._parsed(read, block, line, block)
            yield Batch(nested.extract(frame, paths), partial(self._place, line, block))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for line, block in text.blocks(self._path, self._encoding):
            if not block.isspace():
                yield line, block if b"\n" in block else block.replace(b"\r", b"\n")

    def _examples(self, numbered: tuple[int, bytes]) -> tuple[int, bytes, dict[int, bytes]]:
        """With the first line of each outline."""
        line, block = numbered
        starts, outlines, depths = _outlines(np.frombuffer(block, np.uint8), block.count(b"\n") + 1)
        if depths.max() > _DEEPEST:
            raise InputError(f"{self.name}, line {line + depths.argmax()} nests more than {_DEEPEST} levels deep.")
        firsts = np.sort(np.unique(outlines, return_index=True)[1])
        return line, block, {outlines[at]: block[starts[at] : starts[at + 1]] for at in firsts if outlines[at]}

    def _place(self, line: int, block: bytes, row: int) -> str:
        number, _ = next(islice(_numbered(line, block), row, None))
        return f"{self.name}, line {number}"

    def _parsed(self, parse: Callable[[bytes], Result], lines: bytes, line: int, block: bytes) -> Result:
        """`lines` are those of `block`, or some of them."""
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return parse(lines)
        try:
            return parse(_NOT_FINITE.sub(rb'":"\1"', lines))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            for number, content in _numbered(line, block):
                if not _is_object(content):
                    raise InputError(
                        f"{self.name}, line {number}: {content[:80].decode(errors='replace')!r} is not "
                        "a JSON object. JSON Lines has one whole object on each line; "
                        "'jq -c .[]' turns a JSON array into that."
                    ) from None
            raise InputError(f"{self.name} cannot be read as JSON Lines: {error}") from None


def _fields(lines: bytes) -> dict[str, nested.FieldPath]:
    return nested.leaves(pl.scan_ndjson(lines, infer_schema_length=None).collect_schema())


def _numbered(line: int, block: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, content) for number, content in enumerate(block.splitlines(), line) if content.strip())


def _is_object(content: bytes) -> bool:
    try:
        return isinstance(json.loads(content), dict)
    except ValueError:
        return False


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
