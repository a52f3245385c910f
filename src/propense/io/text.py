"""A text file, gzipped or not and in any usual encoding, as blocks of UTF-8."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import chardet
import numpy as np

from propense.errors import InputError

BLOCK_BYTES = 1 << 23
LONGEST_ROW_BYTES = 1 << 26
ENCODINGS = ("utf-8", "utf-16", "gb18030", "big5", "cp1252", "cp932")


def whole_lines(block: bytes) -> int:
    """The length of `block` up to and including its last line end."""
    return (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)


def blocks(
    path: Path, encoding: str | None, whole_rows: Callable[[bytes], int] = whole_lines
) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole rows, each with the number of its first line."""
    line, rest = 1, b""
    for piece in _decoded(path, encoding):
        rest += piece
        if end := whole_rows(rest):
            block, rest = rest[:end], rest[end:]
            yield line, block
            line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")
        elif len(rest) > LONGEST_ROW_BYTES:
            raise InputError(
                f"{path}, line {line}: the row is longer than {LONGEST_ROW_BYTES >> 20} MB. Is a quote left open?"
            )
    if rest:
        yield line, rest


def _decoded(path: Path, encoding: str | None) -> Iterator[bytes]:
    try:
        "a".encode(encoding or "utf-8")  # Refuses codecs such as hex, which are not for text.
        decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        for piece in _pieces(path):
            # ASCII reads the same in every encoding, so the choice waits for the first other byte.
            if decoder is None and piece.isascii():
                yield piece
                continue
            if decoder is None:
                encoding = _detect(piece)
                decoder = codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(piece).removeprefix("\ufeff").encode()
        if decoder:
            decoder.decode(b"", final=True)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known encoding.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text ({error}). Name its encoding with --encoding.") from None


def _detect(piece: bytes) -> str:
    if not piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = piece.splitlines(keepends=True)
        piece = b"".join(line for line in lines if not line.isascii())
    return chardet.detect(piece, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def _pieces(path: Path) -> Iterator[bytes]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            size = BLOCK_BYTES >> 4  # A short first piece answers a look at the header quickly.
            while piece := file.read(size):
                yield piece + file.readline(size)
                size = BLOCK_BYTES
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file ({error}).") from None
