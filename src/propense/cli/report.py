"""``propense report``."""

from pathlib import Path
from typing import Annotated

import typer

import propense
from propense.cli.flags import ModelFile
from propense.core.errors import InputError
from propense.core.progress import inform

_REPORT_SIGNATURE = b"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
"""The content security policy at the top of every report."""


def report(
    model: ModelFile,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="By default, beside the model.")] = None,
) -> None:
    """Write a model's report, as one HTML file that needs no network."""
    out = out or report_beside(model)
    check_report(out, model, option="--out")
    propense.load(model).report(out)
    inform(f"Wrote the report to {out}.")


def report_beside(model: Path) -> Path:
    """Return the default path of a model's report: ``return.report.html`` for ``return.propense``."""
    return model.with_name(f"{model.name.removesuffix('.propense')}.report.html")


def check_report(path: Path, model: Path, *inputs: str | None, option: str = "--report") -> None:
    """Refuse a name that would cost the user another file."""
    from propense.io.writers.output import check_output, check_replaces_its_kind

    if path.suffix.lower() not in (".html", ".htm") or path.resolve() == model.resolve():
        raise InputError(f"{path}: give the report a name of its own that ends in .html.")
    check_output(path, *inputs)
    check_replaces_its_kind(path, _REPORT_SIGNATURE, "report", option)
