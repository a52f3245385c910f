"""``propense demo``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import propense
from propense.cli.report import report_beside
from propense.cli.results import deliver
from propense.cli.terminal import say
from propense.errors import InputError

_MARK = ".propense-demo"


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the demo's files.")] = Path("propense-demo"),
) -> None:
    """Simulate a log, train a model on it, score its users and write the report."""
    events, model_file, scores_file = out / "events.csv", out / "return.propense", out / "scores.csv"
    files = events, model_file, scores_file, report_beside(model_file)
    if out.is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    # These are also the names that people give their real files.
    if not (out / _MARK).exists() and (taken := [file for file in files if file.exists()]):
        raise InputError(f"{taken[0]} exists and is not from a demo. Give another folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARK).touch()

    _show("simulate", "events", "--out", events)
    deliver(lambda: [propense.simulate_events()], events)

    _show("train", "activity", events, "--out", model_file)
    model = propense.train_activity(events)
    model.save(model_file)
    model.report(report_beside(model_file))
    say(model.summary())

    _show("score", model_file, events, "--out", scores_file)
    scores = model.score(events)
    deliver(lambda: [scores], scores_file)
    say("The users most at risk:")
    for row in scores.head(5).iter_rows(named=True):
        say(f"  {row['user_id']}  {row['probability']:6.1%}  {row['reason_1']}; {row['reason_2']}")
    say(f"\nOpen the report in a browser: {report_beside(model_file)}")


def _show(*words: str | Path) -> None:
    say(f"\n$ propense {shlex.join(map(str, words))}")
