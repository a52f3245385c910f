"""Which format a file has, by its content and its name, and the reader for it."""

import re
from pathlib import PurePath

from propense.core.errors import InputError
from propense.io.readers.datafile import DataFile
from propense.io.readers.delimited import DelimitedFile
from propense.io.readers.jsonlines import JsonFile, is_json
from propense.io.readers.libsvm import LibsvmFile, is_libsvm
from propense.io.readers.text import TextFile
from propense.io.readers.typed import read_parquet
from propense.io.readers.workbook import read_sheets
from propense.io.results import is_model_file
from propense.io.table import EmptyInputError, Table

_EXTENSIONS = {
    "delimited": ".csv .tsv",
    "text": ".txt .tab .psv",
    "json": ".jsonl .ndjson .json",
    "libsvm": ".libsvm .svm .svmlight .libffm .ffm",
    "parquet": ".parquet .pq",
    "workbook": ".xlsx .xlsm .xls",
    "zip": ".zip",
    "database": ".db .sqlite .sqlite3",
    "unsupported": ".7z .rar .tar .tgz .avro .orc .feather .arrow .snappy .deflate .lzo .br .z .ods .xlsb",
}
_FORMAT_OF_EXTENSION = {extension: name for name, listed in _EXTENSIONS.items() for extension in listed.split()}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4)$")
_ROTATED = re.compile(r"[._-][\d._-]+$")
_COPY = re.compile(r"(\.(bak|orig|tmp|part|crdownload|inprogress)|~)$")
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.txt)?|.*manifest|(md5|sha\d+)sums"
    r"|.*\.(md|rst|html?|pdf|docx?|pptx?|png|jpe?g|gif|svg|py|pyc|ipynb|r|sh|sql|ya?ml|toml|ini|lock|md5|sha\d+|propense)"
)
_UNSUPPORTED = {
    "a tar archive": rb".{257}ustar(\x00|  \x00)",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x1f\x80-\xff].*\x00",
    "an Arrow IPC file": rb"ARROW1\x00",
}
"""The first bytes of formats that hold data and are not read."""


class NotDataError(InputError):
    """A file holds something other than a table. That is an error only if it was named."""

    def __init__(self, message: str, reason: str = "it is not a table") -> None:
        super().__init__(message)
        self.reason = reason


def has_data_extension(name: str) -> bool:
    """Return whether a name says that its file is data, as ``web.csv``, ``web.csv.1`` and ``part_00.gz`` do."""
    name = _ROTATED.sub("", name.lower())
    return bool(_COMPRESSED.search(name)) or PurePath(name).suffix in _FORMAT_OF_EXTENSION


def reason_by_name(name: str) -> str | None:
    """Say why a file that was found is not data, if its name tells."""
    if _DOCUMENT.fullmatch(name.lower()):
        return "it is not a table"
    return "it is a backup or an unfinished copy" if _COPY.search(name.lower()) else None


def format_of(file: DataFile, encoding: str | None = None) -> str:
    """Name a file's format. Binary formats are known by their first bytes, and others by the extension."""
    start = file.start
    if not start:
        return "empty"
    extension = PurePath(_COMPRESSED.sub("", file.name.lower())).suffix
    by_name = _FORMAT_OF_EXTENSION.get(extension, "text")
    for description, magic in _UNSUPPORTED.items():
        if re.match(magic, start, re.DOTALL):
            return description
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) and by_name not in ("workbook", "unsupported"):
        return _format_of_zip(file)
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if start.startswith(b"SQLite format 3\x00"):
        return "database"
    if by_name == "unsupported":
        return f"a {extension} file"
    is_wide_text = encoding or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if b"\x00" in start and not is_wide_text and not has_data_extension(file.name.rpartition("/")[2]):
        return "binary"
    return by_name


def _format_of_zip(file: DataFile) -> str:
    with file.open_zip() as archive:
        if "xl/workbook.xml" in archive.namelist():
            return "workbook"
        return "model" if is_model_file(archive) else "zip"


def read_file(file: DataFile, file_format: str, encoding: str | None) -> Table:
    """Open a file of the format that `format_of` gave, other than a zip archive."""
    match file_format:
        case "parquet":
            return Table(file.name, [read_parquet(file)])
        case "workbook":
            return read_sheets(file)
        case "delimited" | "text" | "json" | "libsvm":
            text = TextFile(file, encoding)
            return Table(file.name, [_text_reader(text, file_format)(text)])
        case "empty":
            raise EmptyInputError(f"{file.name} is empty. It needs a header row and rows of data.")
        case "database":
            message = f"{file.name} seems to be a database. Give it as 'sqlite:///{file.name}#TABLE'."
            raise NotDataError(message, "it is a database")
        case "model":
            raise NotDataError(f"{file.name} is a model, and not data.", "it is a model")
        case "binary":
            raise NotDataError(f"{file.name} is not text, Parquet or a workbook. Save it as CSV or Parquet.")
    raise InputError(f"{file.name} is {file_format}, which is not read. Unpack it, or save it as CSV or Parquet.")


def _text_reader(text: TextFile, file_format: str) -> type[DelimitedFile | JsonFile | LibsvmFile]:
    if file_format == "text":
        head = text.head()
        if is_json(head):
            return JsonFile
        return LibsvmFile if is_libsvm(head) else DelimitedFile
    if file_format == "json":
        return JsonFile
    return LibsvmFile if file_format == "libsvm" else DelimitedFile
