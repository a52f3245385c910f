"""A text file, compressed or not and in any usual encoding, as blocks of UTF-8."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import chardet
import numpy as np

from propense.core.errors import InputError
from propense.io.readers.datafile import DataFile

BLOCK_BYTES = 1 << 23
LONGEST_ROW_BYTES = 1 << 26
ENCODINGS = ("utf-8", "utf-16", "gb18030", "big5", "cp1252", "cp932")
_HEAD_BYTES = 1 << 16


def whole_lines(block: bytes) -> int:
    """Return the length of `block` up to and including its last line end."""
    return (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)


class TextFile:
    """Decodes a file in the given encoding, or else in the one that its first lines beyond ASCII suggest."""

    def __init__(self, file: DataFile, encoding: str | None) -> None:
        self.name, self._file = file.name, file
        self._given, self._detected = encoding, ""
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

    def blocks(self, whole_rows: Callable[[bytes], int] = whole_lines) -> Iterator[tuple[int, bytes]]:
        """Yield blocks of whole rows, each with the number of its first line."""
        return self.cut(self.pieces(), whole_rows)

    def cut(
        self, pieces: Iterable[bytes], whole_rows: Callable[[bytes], int] = whole_lines
    ) -> Iterator[tuple[int, bytes]]:
        """Cut pieces of this file's text anew, into numbered blocks of whole rows."""
        line, rest = 1, b""
        for piece in pieces:
            rest += piece
            if end := whole_rows(rest):
                block, rest = rest[:end], rest[end:]
                yield line, block
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")
            elif len(rest) > LONGEST_ROW_BYTES:
                raise InputError(
                    f"{self.name}, line {line}: the row is longer than {LONGEST_ROW_BYTES >> 20} MB. "
                    "Is a quote left open?"
                )
        if rest:
            yield line, rest

    def pieces(self) -> Iterator[bytes]:
        """Yield all of the text as UTF-8, in pieces that may end anywhere."""
        decoder = codecs.getincrementaldecoder(self._given)() if self._given else None
        try:
            for piece in self._raw_pieces():
                # ASCII reads the same in every encoding, so the choice waits for the first other byte.
                if decoder is None and piece.isascii():
                    yield piece
                    continue
                if decoder is None:
                    self._detected = self._detected or _detect(piece)
                    decoder = codecs.getincrementaldecoder(self._detected)()
                yield decoder.decode(piece).removeprefix("\ufeff").encode()
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self._given or self._detected} text ({error}). Name its encoding with --encoding."
            ) from None

    def _raw_pieces(self) -> Iterator[bytes]:
        with self._file.open() as stream:
            size = BLOCK_BYTES >> 4  # Short first pieces answer a look at the header or the first rows quickly.
            while piece := stream.read(size):
                yield piece + stream.readline(size)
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
                first = len(window.splitlines(keepends=True)[0]) if window and start > end else 0
                window = window[first : whole_lines(window)]
                end = start + first + len(window)
                with suppress(UnicodeError):  # The whole read reports it.
                    yield self._decode_window(window)

    def _decode_window(self, window: bytes) -> bytes:
        if window.isascii():
            return window
        return window.decode(self._given or self._detected or _detect(window)).removeprefix("\ufeff").encode()


class TextPart:
    """What the readers of text formats share."""

    def __init__(self, file: TextFile) -> None:
        self.name, self._file = file.name, file

    @property
    def encoding(self) -> str | None:
        """The encoding that the file has so far been read in, or None for UTF-8 and ASCII."""
        return self._file.encoding

    def estimate_rows(self) -> int:
        """Estimate the number of rows from the file's size."""
        return self._file.estimate_lines()


def _detect(piece: bytes) -> str:
    if not piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = piece.splitlines(keepends=True)
        piece = b"".join(line for line in lines if not line.isascii())
    return chardet.detect(piece, include_encodings=ENCODINGS)["encoding"] or "utf-8"
