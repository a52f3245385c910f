"""The rows of a batch that come from one file, since each file may write its times and numbers in its own way."""

from itertools import pairwise

from propense.io.table import Batch


def split_by_file(batch: Batch) -> list[Batch]:
    """Return the batch in runs of rows that each come from one file."""
    height = batch.frame.height
    firsts = [0, *sorted({start for start in batch.file_starts if 0 < start < height})]
    return [batch.slice(first, end - first) for first, end in pairwise([*firsts, height])]


def file_of(batch: Batch) -> str:
    """Return the name of the file in which the batch starts. This may read the file again, so it is for rare cases."""
    return batch.locate(0).rpartition(", ")[0]
