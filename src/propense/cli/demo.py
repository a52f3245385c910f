"""``propense demo``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import propense
from propense.cli.report import check_report, report_beside
from propense.cli.results import check_model_output, write_to
from propense.cli.simulate import Force, simulation_destination
from propense.cli.terminal import say
from propense.core.errors import InputError

_MARK = ".propense-demo"


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the demo's files.")] = Path("propense-demo"),
    force: Force = False,
) -> None:
    """Simulate a log, train a model on it, score its users and write the report."""
    from propense.io.writers.output import Destination

    events, model_file, scores_file = out / "events.csv", out / "return.propense", out / "scores.csv"
    if out.is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    out.mkdir(parents=True, exist_ok=True)
    if not force:
        _check_earlier_results(model_file, scores_file)
    log_destination = simulation_destination(events, force=force)
    (out / _MARK).touch()

    _show("simulate", "events", "--out", events)
    write_to(log_destination, lambda: [propense.simulate_events()])

    _show("train", "activity", events, "--out", model_file)
    model = propense.train_activity(events)
    model.save(model_file)
    model.report(report_beside(model_file))
    say(model.summary())

    _show("score", model_file, events, "--out", scores_file)
    scores = model.score(events)
    write_to(Destination(scores_file, is_for_result=False), lambda: [scores])
    say("The users most at risk:")
    for row in scores.head(5).iter_rows(named=True):
        say(f"  {row['user_id']}  {row['probability']:6.1%}  {row['reason_1']}; {row['reason_2']}")
    say(f"\nOpen the report in a browser: {report_beside(model_file)}")


def _check_earlier_results(model_file: Path, scores_file: Path) -> None:
    """Refuse to replace results that no demo wrote, since people give their real ones the same names."""
    from propense.io.writers.output import Destination

    report_file = report_beside(model_file)
    taken = [file for file in (model_file, scores_file, report_file) if file.exists()]
    if taken and not model_file.with_name(_MARK).exists():
        raise InputError(f"{taken[0]} exists and is not from a demo. Choose another --out, or replace it with --force.")
    check_model_output(model_file)
    check_report(report_file, model_file, option="--out")
    Destination(scores_file)


def _show(*words: str | Path) -> None:
    say(f"\n$ propense {shlex.join(map(str, words))}")
