"""Columns of bytes as the text that a CSV file or PostgreSQL would give for them."""

import polars as pl

_TAIL = "(?:[89ab].)"
_PRINTABLE = (
    f"^(?:0[9ad]|[2-6].|7[^f]|(?:c[2-9a-f]|d.){_TAIL}|(?:e0[ab].|ed[89].|e[1-9abcef]{_TAIL}){_TAIL}"
    f"|(?:f0[9ab].|f[1-3]{_TAIL}|f48.){_TAIL}{{2}})*$"
)
"""The hexadecimal digits of valid UTF-8 without control characters. Polars can only test a whole column for UTF-8."""
_UUID_BYTES = 16
_UUID_GROUPS = (0, 8), (8, 4), (12, 4), (16, 4), (20, 12)


def binary_text(values: pl.Series) -> pl.Series:
    """Return each value as the text that it encodes; failing that, as a UUID if it has 16 bytes, or in hexadecimal.

    Each value is judged alone, so that it gives the same text in any batch.
    """
    digits = values.bin.encode("hex")
    is_text = digits.str.contains(_PRINTABLE).fill_null(value=False)
    if is_text.sum() == values.count():
        return values.cast(pl.String)
    others = _dashed(digits).zip_with((values.bin.size() == _UUID_BYTES).fill_null(value=False), digits)
    if not is_text.any():
        return others
    return others.scatter(is_text.arg_true(), values.filter(is_text).cast(pl.String))


def uuid_text(values: pl.Series) -> pl.Series:
    """Return UUIDs, given as 16 bytes each, in their usual form."""
    return _dashed(values.bin.encode("hex"))


def _dashed(digits: pl.Series) -> pl.Series:
    groups = [pl.first().str.slice(start, length) for start, length in _UUID_GROUPS]
    return digits.to_frame().select(pl.concat_str(groups, separator="-")).to_series().alias(digits.name)
