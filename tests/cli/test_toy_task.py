"""A task is one module and one line of registration. This one predicts the mean of a column."""

import asyncio
import json
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Annotated

import httpx
import polars as pl
import pytest

import propense
from propense.cli import app as cli
from propense.serve.app import create_app
from propense.serve.reloader import ModelReloader
from propense.task import registry
from propense.task.live import Live
from propense.task.model import Model
from propense.task.options import Option, Options, with_options
from propense.task.protocol import Argument, Command, Simulator, Task


class TrainOptions(Options):
    shift: Annotated[float, Option("Add this to the mean.", "X")] = 0.0


class ScoreOptions(Options):
    digits: Annotated[int, Option("Round to so many digits.", "N")] = 2


class NoOptions(Options):
    pass


@dataclass(frozen=True)
class Figure:
    value: float

    def summary(self):
        return f"It is {self.value}."

    def to_dict(self):
        return {"value": self.value}


@dataclass(frozen=True)
class MeanState:
    mean: float
    accounts: tuple[propense.InputAccount, ...] = ()


class MeanLive(Live):
    def __init__(self, mean):
        self.columns = []
        self._mean = mean

    def _score(self, rows, as_of, top):
        return [{"guess": self._mean} for _ in rows]

    def warm_up(self):
        pass


class MeanModel(Model):
    task = "mean"
    state_class = MeanState
    test = None
    page = None
    """The content of some report, which the fixture lends."""

    @with_options(ScoreOptions)
    def score_in_batches(self, data, options):
        return [pl.read_csv(data).with_columns(guess=round(self.fitted.mean, options.digits))]

    def evaluate(self, data):
        return Figure(pl.read_csv(data)["y"].mean() - self.fitted.mean)

    def explain(self, data, row):
        return Figure(pl.read_csv(data)["y"][int(row) - 1] - self.fitted.mean)

    def _summary(self):
        return f"The guess is {self.fitted.mean}."

    def _report_content(self):
        return replace(self.page, title="The mean of y")

    def _live(self, users, items):
        return MeanLive(self.fitted.mean)


@with_options(TrainOptions)
def train_mean(data, options):
    return MeanModel(MeanState(pl.read_csv(data)["y"].mean() + options.shift))


def command(run, options=NoOptions):
    return Command(help="A toy's command.", data=Argument("TABLE", "With a column y."), options=options, run=run)


class MeanTask(Task):
    name = "mean"
    train = command(train_mean, TrainOptions)
    score_options = ScoreOptions
    evaluate_options = NoOptions
    explain_options = NoOptions
    check = command(lambda data: MeanModel.page.health)
    compare = command(lambda data: Figure(pl.read_csv(data)["y"].median()))
    simulator = Simulator(
        name="ys",
        help="Three numbers.",
        options=NoOptions,
        run=lambda: [pl.DataFrame({"y": [1, 2, 6]})],
        recognises=lambda table: table.collect_schema().names() == ["y"],
    )
    commands = MappingProxyType({"largest": command(lambda data: [pl.read_csv(data).max()])})

    def model_class(self):
        return MeanModel


TASK = MeanTask()


@pytest.fixture(autouse=True)
def _registered_and_trained(monkeypatch, run):
    monkeypatch.setitem(registry.TASKS, "mean", __name__)
    monkeypatch.setattr(cli, "app", cli.build_app())
    lender = Path(__file__).parents[1] / "fixtures" / "format-2" / "match.propense"
    monkeypatch.setattr(MeanModel, "page", propense.load(lender)._report_content())
    run("simulate", "ys", "--out", "y.csv")
    assert run("train", "mean", "y.csv", "--out", "m", "--shift", 0.26, "--report", "").out == "The guess is 3.26.\n"


def test_its_models_go_through_the_commands(run):
    assert run("score", "m", "y.csv", "--digits", 1).out == "y,guess\n1,3.3\n2,3.3\n6,3.3\n"
    assert json.loads(run("evaluate", "m", "y.csv", "--json").out) == {"value": pytest.approx(-0.26)}
    assert run("explain", "m", "y.csv", "--id", 3).out == "It is 2.74.\n"
    assert run("export", "m", "--out", "small").code == 0
    assert propense.load("small").fitted.mean == 3.26
    assert run("report", "m").code == 0
    assert "The mean of y" in Path("m.report.html").read_text(encoding="utf-8")


def test_its_data_goes_through_the_commands(run):
    assert run("check", "mean", "y.csv").out == MeanModel.page.health.summary() + "\n"
    assert run("compare", "mean", "y.csv").out == "It is 2.0.\n"
    assert run("largest", "y.csv").out == "y\n6\n"
    assert run("simulate", "events", "--users", 5, "--out", "y.csv").code == 0


def test_its_flags_are_shown_and_those_of_other_tasks_refused(run):
    assert "Add this to the mean." in run("train", "mean", "--help").out
    assert "--top does not apply to a model for mean" in run("score", "m", "y.csv", "--top", 1).err


def test_it_is_served():
    transport = httpx.ASGITransport(create_app(ModelReloader(Path("m"), None, None)))

    async def requests():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            assert (await client.post("/score", json={"rows": [{}]})).json() == {"rows": [{"guess": 3.26}]}
            assert (await client.get("/model")).json()["task"] == "mean"
            assert (await client.post("/rank", json={"user": {}})).status_code == 422

    asyncio.run(requests())
