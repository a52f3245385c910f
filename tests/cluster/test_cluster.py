"""On a real scheduler and worker processes, on loopback."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.clicks.data.reading import Impressions
from propense.clicks.fitting.distributed import DistributedRows
from propense.clicks.fitting.encoded import EncodedRows
from propense.clicks.fitting.infer_schema import infer_schema
from propense.clicks.schema import ColumnSpec
from propense.cluster.executor import DaskExecutor
from propense.core.communicator import SINGLE_PROCESS
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.encoding.crosses import Crosses
from propense.encoding.fields import ITEMS, USERS
from propense.io.sources import open_table
from propense.io.values.parse_options import ParseOptions
from propense.learners.mlr.kernels import Head
from propense.learners.mlr.model import NO_ROLES
from propense.learners.mlr.objective import MLRObjective
from propense.task.executing import to_executor
from propense.training.config import LearnerConfig

# A worker that is killed leaves its sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
MLR = {"model": "mlr", "set": {"n_regions": 4, "crosses": 3}}


@pytest.fixture(scope="module")
def dask():
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "threads_per_worker": 1,
        "memory_limit": 0,
    }
    environment = {"DASK_PROPENSE__CHECKPOINT_SECONDS": "0"}
    with (
        LocalCluster(n_workers=2, env=environment, silence_logs=60, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def with_workers(number):
            cluster.scale(number)
            while len(client.nthreads()) != number:
                time.sleep(0.05)
            return client

        yield with_workers
        gc.collect()  # Closes the clients of commands that failed.


def in_files(table, folder, kinds=("parquet", "csv", "parquet")):
    folder.mkdir()
    for index, (kind, part) in enumerate(zip(kinds, table.iter_slices(table.height // len(kinds) + 1), strict=True)):
        getattr(part, f"write_{kind}")(folder / f"{index}.{kind}")
    return folder


@pytest.fixture(scope="module")
def ads(impressions, tmp_path_factory):
    return in_files(impressions.early, tmp_path_factory.mktemp("ads") / "ads", ["parquet"] * 3)


@pytest.fixture(scope="module")
def local_loss(ads, impressions):
    return propense.train_clicks(ads, **MLR).evaluate(impressions.late).log_loss.value


def test_snapshots_scores_and_the_activity_model_equal_the_local_ones(dask, log, tmp_path):
    anonymous = log.head(5).with_columns(user_id=None, action=pl.lit("VIEW"))
    events = in_files(pl.concat([log, anonymous], how="vertical_relaxed"), tmp_path / "events")
    options = {"passive_action": "review", "users": log.select("user_id", plan=pl.col("user_id").str.tail(1)).unique()}
    client = dask(2)
    assert_frame_equal(
        propense.snapshots(events, cluster=client, **options), propense.snapshots(events, **options), check_exact=True
    )
    for name, cluster in ("here", None), ("there", client):
        model = propense.train_activity(events, as_of="2026-08-25", max_rows=5000, cluster=cluster, **options)
        model.save(tmp_path / name)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    for more in {}, {"top": 30, "holdout": 0.5, "horizons": (1, 30)}:
        local = model.score(events, users=options["users"], **more)
        assert_frame_equal(model.score(events, users=options["users"], cluster=client, **more), local, check_exact=True)
    assert {"lapse_probability", "expected_value", "next_visit", "probability_30"} <= set(local.columns)
    assert model.evaluate(events, users=options["users"], cluster=client) == model.evaluate(
        events, users=options["users"]
    )


def test_workers_write_files_and_folders(dask, log, model, run):
    in_files(log, run.folder / "events")
    model.save("model")
    score = "score", "model", "events", "--cluster", dask(2).scheduler.address, "--out"
    for out in "scores.parquet", "parts/", "parts/":
        assert run(*score, out).code == 0
    assert_frame_equal(pl.read_parquet("scores.parquet"), model.score(log))
    assert len(list((run.folder / "parts").iterdir())) > 1
    assert_frame_equal(pl.read_parquet("parts"), model.score(log), check_row_order=False)
    assert "Name another folder" in run(*score, "events/").err
    with (run.folder / "events" / "1.csv").open("a") as file:
        file.write("u1,never,view,\n")
    assert "1.csv, line" in run(*score, "parts/").err


def test_click_and_match_models_score_alike(dask, ads, click_model, interactions, tmp_path):
    client, log = dask(2), in_files(interactions[:8000], tmp_path / "log")
    assert_frame_equal(click_model.score(ads, reasons=1, cluster=client), click_model.score(ads, reasons=1))
    people = pl.DataFrame({"user_id": ["u0001", "u0002", "new"], "age": [20, 30, 40]})
    model = propense.train_match(log, cluster=client)
    assert_frame_equal(
        model.score(log, top=5, users=people, cluster=client), propense.train_match(log).score(log, top=5, users=people)
    )


def test_other_learners_take_a_sample_and_say_so(dask, ads, run):
    result = run(
        "train",
        "clicks",
        ads,
        "--model",
        "tree",
        "--max-rows",
        5000,
        "--out",
        "m",
        "--cluster",
        dask(2).scheduler.address,
    )
    assert "of the 20,000 rows" in result.err
    local = propense.train_clicks(ads, model="tree", max_rows=5000)
    assert_frame_equal(propense.load("m").score(ads), local.score(ads))


@pytest.mark.parametrize("workers", [2, 4, 1])
def test_mlr_agrees_with_one_machine(dask, workers, ads, impressions, local_loss):
    executor, head = to_executor(1, dask(workers)), Head(4, cascade=True, bias=True)
    opened = infer_schema(open_table(ads), {USERS: None, ITEMS: None}, ColumnSpec(), ParseOptions(), executor)
    schema = opened.schema

    def loss_and_gradient(rows, communicator, threads):
        encoded = EncodedRows.fit(rows, schema, LearnerConfig(), ("mlr",), Crosses(((0, 1),), 1), None, communicator)
        keys = np.r_[-2, -1, encoded.router.owned]
        weights = np.column_stack([hash_uniform(keys.view(np.uint64), lane) - 0.5 for lane in range(head.width)])
        if communicator.rank > 0:
            weights[:2] = 0  # Rank 0 owns the intercepts.
        objective = MLRObjective(encoded.dataset, head, NO_ROLES, np.full(head.width, 0.3), threads, np.float64)
        loss, gradient = objective(weights)
        first_owned = 0 if communicator.rank == 0 else 2
        return loss, keys[first_owned:], gradient[first_owned:]

    loss, keys, gradient = loss_and_gradient(Impressions.concatenate(list(opened.rows)), SINGLE_PROCESS, Executor(1))
    results = executor.run_collective(
        loss_and_gradient, DistributedRows(opened.reader, executor).shuffle(workers), None
    )
    losses, their_keys, their_gradients = zip(*results, strict=True)
    assert max(map(len, their_keys)) < 1.25 * len(keys) / workers
    assert losses == pytest.approx([loss] * workers, rel=1e-9)
    theirs = np.concatenate(their_gradients)[np.concatenate(their_keys).argsort()]
    np.testing.assert_allclose(theirs, gradient[keys.argsort()], rtol=1e-6, atol=1e-9)

    model = propense.train_clicks(ads, cluster=executor.client, **MLR)
    assert model.evaluate(impressions.late).log_loss.value == pytest.approx(local_loss, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lr", "keep_negatives": 0.5, "time": "", "set": {"max_ids": 500}},
        # On so few rows, more iterations from this start would amplify the rounding of sums.
        {"model": "mlr", "set": {"n_regions": 3, "structure": True, "pretrain": True, "max_iter": 2, "crosses": 2}},
    ],
    ids=["lr", "mlr"],
)
def test_options_and_side_tables_agree_too(dask, impressions, options):
    people = impressions.early.group_by("user_id").agg(pl.first("age", "interests"))
    early, late = (table.drop("age", "interests") for table in (impressions.early[:8000], impressions.late))
    here, there = (
        propense.train_clicks(early, users=people, cluster=cluster, **options) for cluster in (None, dask(2))
    )
    assert there.test.log_loss.value == pytest.approx(here.test.log_loss.value, rel=1e-3)
    assert there.score(late, users=people)["probability"].to_list() == pytest.approx(
        here.score(late, users=people)["probability"].to_list(), abs=0.01
    )
    assert there.fitted.training.rows_used == here.fitted.training.rows_used
    assert propense.train_clicks(late, users=people, resume=there).test


def test_a_rank_without_rows_and_errors(dask):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "a": rng.choice([*"xyz"], 600),
            "n": rng.normal(size=600),
            "label": rng.random(600) < 0.4,
            "page": np.arange(600) // 100,
        }
    )
    here, there = (
        propense.train_clicks(table, model="mlr", user="a", users=table.select("a", b="a"), cluster=cluster)
        for cluster in (None, dask(4))
    )
    assert there.test.log_loss.value == pytest.approx(here.test.log_loss.value, rel=1e-3)
    with pytest.raises(InputError, match="20 rows of each label"):
        propense.train_clicks(table.with_columns(label=pl.int_range(600) == 0), model="lr", cluster=dask(4))


def wait_for_a_checkpoint(folder):
    """Wait for a checkpoint of the MLR, which follows some LRs. Its arrays are the first that are wide."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        for path in folder.glob("*/*-0-[2-9].npz"):
            with suppress(FileNotFoundError), np.load(path) as arrays:
                if arrays["state.state.weights"].shape[1] > 2:
                    return
        time.sleep(0.005)
    pytest.fail("No checkpoint was written.")


def test_a_killed_worker_changes_nothing(dask, ads, tmp_path, caplog):
    client, folder = dask(2), tmp_path / "checkpoints"
    whole, victim = propense.train_clicks(ads, cluster=client, **MLR), max(client.run(os.getpid).values())
    killer = threading.Thread(target=lambda: (wait_for_a_checkpoint(folder), os.kill(victim, signal.SIGKILL)))
    killer.start()
    model = propense.train_clicks(ads, cluster=client, checkpoints=folder, **MLR)
    killer.join()
    assert "A worker was lost. Going on from the last checkpoint" in caplog.text
    assert_frame_equal(model.score(ads), whole.score(ads), check_exact=True)
    assert not folder.exists()


def test_a_restarted_job_goes_on(dask, ads, run):
    train = (
        "train",
        "clicks",
        ads,
        "--model",
        "mlr",
        "--set",
        "n_regions=4",
        "--set",
        "crosses=3",
        "--cluster",
        dask(2).scheduler.address,
    )
    assert run(*train, "--out", "whole").code == 0
    with subprocess.Popen(
        [sys.executable, "-m", "propense", *train, "--out", "m"], stderr=subprocess.DEVNULL
    ) as process:
        wait_for_a_checkpoint(run.folder / "m.checkpoints")
        process.kill()
    begun = len(list(run.folder.glob("m.checkpoints/*/*.json")))
    while any(dask(2).run(lambda dask_worker: len(dask_worker.state.long_running)).values()):
        time.sleep(0.05)
    assert len(list(run.folder.glob("m.checkpoints/*/*.json"))) <= begun + 1, "The workers went on without a client."
    assert "Going on from the checkpoint" in run(*train, "--out", "m").err
    assert (run.folder / "m").read_bytes() == (run.folder / "whole").read_bytes()


def test_ranks_can_share_a_worker(dask, ads, local_loss, impressions, monkeypatch):
    """As they do when a lost worker is not replaced."""
    monkeypatch.setattr(DaskExecutor, "workers", 2)
    model = propense.train_clicks(ads, cluster=dask(1), **MLR)
    assert model.evaluate(impressions.late).log_loss.value == pytest.approx(local_loss, rel=1e-3)
