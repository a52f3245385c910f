"""One table, as people and their tools save it. Each form stacks several habits."""

import gzip
import json

import polars as pl
import xlsxwriter

TIME = pl.col("timestamp")


def clean(table, folder):
    table.write_csv(folder / "data.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    return folder / "data.csv"


def _labels(table, click, miss):
    return table.with_columns(pl.selectors.matches("^click$").cast(pl.String).replace({"1": click, "0": miss}))


def _saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def german_spreadsheet(table, folder):
    text = _labels(table, "yes", "no").write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    header, rows = text.split("\n", 1)
    text = f"Übersicht für März\n\n{header}\n{rows}{';' * (table.width - 1)}\n\n"
    return _saved(folder / "data.csv", text.replace("\n", "\r\n").encode("cp1252"))


def american_unicode_text(table, folder):
    table = _labels(table, "TRUE", "FALSE").rename(lambda name: name.replace("_", " ").title())
    text = table.write_csv(separator="\t", datetime_format="%-m/%-d/%y %-I:%M %p")
    return _saved(folder / "data.txt", text.encode("utf-16"))


def chinese_archive(table, folder):
    text = _labels(table, "1", "-1").write_csv(datetime_format="%Y年%-m月%-d日 %-H:%M")
    return _saved(folder / "数据 导出" / "记录.csv.gz", gzip.compress(f"用户行为记录导出\n{text}".encode("gbk")))


def padded_and_reordered(table, folder):
    text = table.with_columns(TIME.dt.epoch("ms")).select(reversed(table.columns)).write_csv()
    _saved(folder / "data1.csv", b"another,file\n")
    return _saved(folder / "data[1].csv", text.replace(",", " , ").encode("utf-8-sig"))


def bars_with_offsets(table, folder):
    local = TIME.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Shanghai")
    text = table.with_columns(local).write_csv(separator="|", datetime_format="%Y-%m-%dT%H:%M:%S%:z")
    return _saved(folder / "data.psv", text.encode())


def workbook(table, folder):
    with xlsxwriter.Workbook(folder / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "The export")
        table.write_excel(book, sheet, position="A3")
    return folder / "data.xlsx"


def json_lines(table, folder):
    rows = _labels(table, "true", "false").with_columns(TIME.dt.epoch("us")).iter_rows(named=True)
    lines = (json.dumps({name: value for name, value in row.items() if value is not None}) for row in rows)
    return _saved(folder / "data.jsonl", "\n".join(lines).encode())


def folder_of_exports(table, folder):
    formats = "%Y-%m-%d %H:%M:%S", "%Y/%-m/%-d %-H:%M", "%Y%m%d%H%M%S", "%s"
    for index, part in enumerate(table.iter_slices(-(-table.height // len(formats)))):
        _saved(folder / "data" / f"{index}.csv", part.write_csv(datetime_format=formats[index]).encode())
    return folder / "data"


FORMS = [
    german_spreadsheet,
    american_unicode_text,
    chinese_archive,
    padded_and_reordered,
    bars_with_offsets,
    workbook,
    json_lines,
    folder_of_exports,
]
