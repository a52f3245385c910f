"""A text file, compressed or not and in any usual encoding, as blocks of UTF-8."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import chardet
import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.io.readers.datafile import DataFile

BLOCK_BYTES = 1 << 23
"""Text is read and parsed in blocks of about this size."""
LONGEST_ROW_BYTES = 1 << 26
"""Without a limit, a quote that is left open would pull the rest of the file into memory as one row."""
ENCODINGS = ("utf-8", "utf-16", "gb18030", "big5", "cp1252", "cp932")
"""Those that are detected. Any other has to be named."""
_HEAD_BYTES = 1 << 16


def end_of_lines(block: bytes) -> int:
    """Return the length of `block` up to and including its last line end."""
    return (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)


class TextFile:
    """A file's text, decoded in the given encoding or else in the one that its first lines beyond ASCII suggest.

    A chunk of the text may end anywhere. A block holds whole rows, and comes with the number of its first line.
    """

    def __init__(self, file: DataFile, encoding: str | None) -> None:
        self.name = file.name
        self._file = file
        self._given = encoding
        self._detected = ""
        try:
            "a".encode(encoding or "utf-8")  # Refuses codecs such as hex, which are not for text.
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not a known encoding.") from None

    @property
    def encoding(self) -> str | None:
        """The encoding that the file has so far been read in, or None for UTF-8 and ASCII."""
        name = codecs.lookup(self._given or self._detected or "utf-8").name
        return None if name in ("ascii", "utf-8", "utf-8-sig") else name

    def head(self) -> bytes:
        """Return the first lines: enough to tell the format and find the header."""
        head = b""
        for _, block in self.blocks():
            head += block
            if len(head) > _HEAD_BYTES:
                break
        return head

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield blocks of whole lines, each with the number of its first line."""
        return self.to_blocks(self.chunks())

    def to_blocks(
        self, chunks: Iterable[bytes], end_of_rows: Callable[[bytes], int] = end_of_lines
    ) -> Iterator[tuple[int, bytes]]:
        """Regroup chunks of this file's text into numbered blocks. `end_of_rows` finds where the last row ends."""
        line = 1
        rest = b""
        for chunk in chunks:
            rest += chunk
            if end := end_of_rows(rest):
                block, rest = rest[:end], rest[end:]
                yield line, block
                n_line_feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                line += n_line_feeds or block.count(b"\r")
            elif len(rest) > LONGEST_ROW_BYTES:
                raise InputError(
                    f"{self.name}, line {line}: the row is longer than {LONGEST_ROW_BYTES >> 20} MB. "
                    "Is a quote left open?"
                )
        if rest:
            yield line, rest

    def chunks(self) -> Iterator[bytes]:
        """Yield all of the text as UTF-8, in chunks that may end anywhere."""
        decoder = codecs.getincrementaldecoder(self._given)() if self._given else None
        try:
            for chunk in self._raw_chunks():
                # ASCII reads the same in every encoding, so the choice waits for the first other byte.
                if decoder is None and chunk.isascii():
                    yield chunk
                    continue
                if decoder is None:
                    self._detected = self._detected or _detect_encoding(chunk)
                    decoder = codecs.getincrementaldecoder(self._detected)()
                yield decoder.decode(chunk).removeprefix("\ufeff").encode()
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self._given or self._detected} text ({error}). Name its encoding with --encoding."
            ) from None

    def _raw_chunks(self) -> Iterator[bytes]:
        with self._file.open() as stream:
            size = BLOCK_BYTES >> 4  # Short first chunks answer a look at the header or the first rows quickly.
            while chunk := stream.read(size):
                yield chunk + stream.readline(size)
                size = min(4 * size, BLOCK_BYTES)

    @cached_property
    def _line_bytes(self) -> float:
        """The mean length of the first lines."""
        start = self._file.read(_HEAD_BYTES)
        return max(len(start), 1) / (start.count(b"\n") or start.count(b"\r") or 1)

    def estimate_lines(self) -> int:
        """Estimate the number of lines from the size on disk. For a compressed file this is too low."""
        return round(self._file.size / self._line_bytes)

    @property
    def can_seek(self) -> bool:
        """Whether reading can start at any line."""
        return self._file.is_plain and not (self.encoding or "").startswith(("utf-16", "utf-32"))

    def windows(self, places: Sequence[float], n_lines: int, skipped_lines: int = 0) -> Iterator[bytes]:
        """Yield about `n_lines` whole lines at each place, from 0 at the file's start to 1 at its end.

        The windows never overlap, and they leave out the file's first `skipped_lines` lines.
        """
        n_bytes = round((n_lines + 2) * self._line_bytes)
        with self._file.open() as stream:
            lines = stream.read(BLOCK_BYTES >> 4).splitlines(keepends=True) if skipped_lines else []
            end = sum(map(len, lines[:skipped_lines]))
            for place in places:
                start = max(round(place * (self._file.size - n_bytes)), end)
                stream.seek(start)
                window = stream.read(n_bytes)
                # Unless the window goes on from the one before, it starts within a line.
                first = len(window.splitlines(keepends=True)[0]) if window and start > end else 0
                window = window[first : end_of_lines(window)]
                end = start + first + len(window)
                with suppress(UnicodeError):  # The whole read reports it.
                    yield self._decode_window(window)

    def _decode_window(self, window: bytes) -> bytes:
        if window.isascii():
            return window
        return window.decode(self._given or self._detected or _detect_encoding(window)).removeprefix("\ufeff").encode()


class TextPart(ABC):
    """The base class of the readers of text formats."""

    def __init__(self, file: TextFile) -> None:
        self.name = file.name
        self._file = file

    @property
    def encoding(self) -> str | None:
        """The encoding that the file has so far been read in, or None for UTF-8 and ASCII."""
        return self._file.encoding

    def estimate_rows(self) -> int:
        """Estimate the number of rows from the file's size."""
        return self._file.estimate_lines()

    @abstractmethod
    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the blocks that hold the rows, each with the number of its first line."""

    def _reread_block(self, first_line: int) -> bytes:
        """Read a block again, to find a row's line for a message. A batch thus need not keep its text."""
        return next(block for line, block in self._blocks() if line == first_line)

    def _parse_windows(
        self, parse: Callable[[bytes], pl.DataFrame], places: Sequence[float], n_rows: int
    ) -> Iterator[pl.DataFrame]:
        """Yield the runs of a sample, for a format that has one row on each line."""
        for window in filter(bytes.strip, self._file.windows(places, n_rows)):
            with suppress(InputError):  # The whole read reports it, with the right line.
                yield parse(window)


def _detect_encoding(chunk: bytes) -> str:
    if not chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = chunk.splitlines(keepends=True)
        chunk = b"".join(line for line in lines if not line.isascii())
    return chardet.detect(chunk, include_encodings=ENCODINGS)["encoding"] or "utf-8"
