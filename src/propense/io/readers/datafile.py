"""The bytes of one file, on disk or in a zip archive, and compressed or not."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from propense.core.errors import InputError

_CODECS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (
        rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
        lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "zstd")),
    ),
    "lz4": (rb"\x04\x22\x4d\x18", lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "lz4"))),
}
"""The bytes that each codec's files start with, and the function that decompresses a stream."""
_START_BYTES = 512


@dataclass(frozen=True)
class DataFile:
    """A file whose compression is known by its first bytes, whatever it is called."""

    path: Path
    size: int
    """The bytes that it takes on disk, or once it is out of its archive."""
    member: str | None = None
    """Its name inside the zip archive at `path`, if it is in one."""

    @property
    def name(self) -> str:
        """Its name for messages."""
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @cached_property
    def codec(self) -> str | None:
        """The name of its compression, if any."""
        return next((codec for codec, (magic, _) in _CODECS.items() if re.match(magic, self._raw_start)), None)

    @property
    def start(self) -> bytes:
        """The first bytes of its decompressed content, which tell its format."""
        return self.read(_START_BYTES) if self.codec else self._raw_start

    @cached_property
    def _raw_start(self) -> bytes:
        with self._explaining_errors(None), self._open_raw() as stream:
            return stream.read(_START_BYTES)

    @property
    def is_plain(self) -> bool:
        """Whether its content is the bytes at `path`, as they are."""
        return not self.member and not self.codec

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open its decompressed content. Damage that shows while it is read raises an `InputError`."""
        with self._explaining_errors(self.codec), self._open_raw() as raw:
            if self.codec is None:
                yield raw
            else:
                with _CODECS[self.codec][1](raw) as stream:
                    yield stream

    def read(self, n_bytes: int = -1) -> bytes:
        """Return the start of its decompressed content, or by default all of it."""
        with self.open() as stream:
            return stream.read(n_bytes)

    def path_or_content(self) -> Path | bytes:
        """Return what a library that needs to seek can read: the path, or else the decompressed content."""
        return self.path if self.is_plain else self.read()

    @contextmanager
    def open_zip(self) -> Iterator[zipfile.ZipFile]:
        """Open its content as a zip archive."""
        source = self.path if self.is_plain else io.BytesIO(self.read())
        with self._explaining_errors("zip"), zipfile.ZipFile(source) as archive:
            yield archive

    def members(self) -> list["DataFile"]:
        """Return the files in this zip archive, in the order of their names."""
        with self.open_zip() as archive:
            sizes = {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
        return [DataFile(path=self.path, size=sizes[name], member=name) for name in sorted(sizes)]

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            if not self.member:
                yield stack.enter_context(self.path.open("rb"))
                return
            archive = stack.enter_context(zipfile.ZipFile(self.path))
            try:
                stream = archive.open(self.member)
            except RuntimeError as error:  # It is encrypted, or packed by a method that zipfile lacks.
                raise InputError(f"{self.name} cannot be read ({error}). Unpack the archive first.") from None
            yield stack.enter_context(stream)

    @contextmanager
    def _explaining_errors(self, codec: str | None) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"{self.name} cannot be read: {error.strerror}.") from None
            raise InputError(f"{self.name} is a damaged or incomplete {codec or 'zip'} file ({error}).") from None
