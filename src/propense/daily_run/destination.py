"""Ties a remembered ``--out`` to the folder that it was given to, so that a copy never overwrites the original's."""

from pathlib import Path

from propense.core.errors import InputError
from propense.core.progress import note
from propense.daily_run.folder import Folder
from propense.daily_run.journal import Journal, Location
from propense.io.databases import is_address


def claim_out(folder: Folder, journal: Journal) -> None:
    """Record that the journal's ``--out``, if it has one, belongs to this folder."""
    journal.out_owner = _locate(folder) if journal.options.get("out") else None


def remembered_out(folder: Folder, journal: Journal) -> str | None:
    """Return where a run without ``--out`` writes the scores, if anywhere.

    Raises:
        InputError: The folder may be a copy or the original, and nothing tells which.
    """
    owner = journal.out_owner
    if owner is None:
        return None
    out = journal.options["out"]
    here = _locate(folder)
    is_elsewhere = owner.path != here.path
    if not is_address(out) and Path(out).parent.resolve().is_relative_to(owner.path):
        # An output inside the folder goes wherever the folder goes.
        inside = Path(out).parent.resolve().relative_to(owner.path) / Path(out).name
        out = journal.options["out"] = str(here.path / inside)
    elif is_elsewhere and Folder(Path(owner.path)).has_journal:
        note(f"{folder.path} is a copy of {owner.path}, so that folder's --out, {out}, is left alone.")
        return None
    elif is_elsewhere and owner.file_id != here.file_id:
        raise InputError(
            f"{folder.path} remembers --out {out}, but may be a copy of the folder that writes there. "
            "Give --out once more: the same to go on writing there, another, or '' for none."
        )
    claim_out(folder, journal)
    return str(out)


def _locate(folder: Folder) -> Location:
    status = folder.path.stat()
    return Location(path=str(folder.path.resolve()), file_id=f"{status.st_dev}:{status.st_ino}")
