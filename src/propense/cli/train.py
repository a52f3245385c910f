"""``propense train``."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.report import check_report, report_beside
from propense.cli.results import check_model_output
from propense.cli.terminal import say
from propense.core.progress import inform

app = typer.Typer(help="Learn a model, and save it with its report.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")]
Checkpoints = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="With --cluster: a folder that its workers reach. By default, beside --out."),
]
_OUTPUT = {
    "report": o.option(str, "FILE.html", "Where the report goes; '' for none. By default, beside the model."),
    "as_json": (o.Json, False),
    **o.CLUSTER,
}
TRAINING = {
    "model": o.option(
        str, "NAME", "auto, gbdt, lr, fm, gbdt-lr, mlr, tree, forest, mlp, average or stack.", o.LEARNER, "auto"
    ),
    "tune": o.flag("--tune", "Search a grid of parameters on the validation rows.", o.LEARNER),
    "calibration": o.option(str, "platt|isotonic", "isotonic needs far more rows.", o.LEARNER, "platt"),
    **o.PARAMETERS,
    **o.CHECKED,
}
OF_ACTIVITY = {
    "segments": o.option(int, "N", "How many behaviour segments. By default, the number is chosen.", o.LEARNER),
    "previous": o.option(Path, "MODEL", "The model that this one replaces. Its segments keep their names.", o.LEARNER),
}
OF_CLICKS = {
    "resume": o.option(Path, "MODEL", "Go on from this model, with its settings."),
    "keep_negatives": o.option(
        float, "SHARE", "Learn from this share of the misses, and correct for it.", o.LEARNER, 1.0
    ),
}
_OF_MATCH = {
    "model": o.option(str, "NAME", "auto fuses mlr, als, neighbours and popular; or one of them.", o.LEARNER, "auto"),
    "ranker": o.option(str, "NAME", "What orders the candidates: any --model of 'train activity'.", o.LEARNER, "auto"),
    "split": o.option(str, "time|each-user", "What is held out. By default, by the log's shape.", o.LEARNER),
    "members": o.PARAMETERS["members"],
    "set": o.PARAMETERS["set"],
    "seed": o.CHECKED["seed"],
}


@app.command()
@o.taking(o.LOG, _OUTPUT, TRAINING, OF_ACTIVITY)
def activity(events: o.Events, out: Out, **options: Any) -> None:
    """Learn each user's chance of coming back, from a log of who did what and when."""
    _train(propense.train_activity, events, out, **options)


@app.command()
@o.taking(o.IMPRESSIONS, _OUTPUT, TRAINING, OF_CLICKS)
def clicks(table: o.Table, out: Out, checkpoints: Checkpoints = None, **options: Any) -> None:
    """Learn the chance of a click, from a label and raw columns."""
    _train(
        propense.train_clicks,
        table,
        out,
        checkpoints=f"{out}.checkpoints" if checkpoints is None else checkpoints,
        **options,
    )


@app.command()
@o.taking(o.INTERACTIONS, _OUTPUT, _OF_MATCH)
def match(log: o.Events, out: Out, **options: Any) -> None:
    """Learn which items to offer each user, from a log of who touched what."""
    _train(propense.train_match, log, out, **options)


def _train(
    train: Callable[..., Any], data: str, out: Path, *, report: str | None, as_json: bool, **options: Any
) -> None:
    inputs = data, options["users"], options.get("items")
    check_model_output(out, *inputs)
    page = report_beside(out) if report is None else report and Path(report)
    if page:
        check_report(page, out, *inputs)
    trained = train(data, **o.with_parameters(options))
    trained.save(out)
    say(json.dumps(trained.test and trained.test.to_dict(), indent=2) if as_json else trained.summary())
    if page:
        trained.report(page)
    inform(f"Saved the model to {out}{f', and its report to {page}' if page else ''}.")
