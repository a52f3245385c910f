"""Requests, against a real server on loopback."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import polars as pl
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from learners.quick import quick
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families

import propense
from propense import InputError
from propense.clicks.fitting.encoded import CLICK_LEARNERS
from propense.serve.scoring import MAX_BODY_BYTES
from propense.training.config import SINGLE_MODELS

QUICK = {"max_iter": 10, "n_regions": 3, "crosses": 3}
USER_COLUMNS = ["user_id", "age", "device", "interests", "timestamp"]


def as_sent(frame):
    return json.loads(frame.with_columns(pl.selectors.datetime().dt.to_string("iso:strict")).write_json())


@contextmanager
def serving(path, *options):
    command = [sys.executable, "-m", "propense", "serve", path, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def wait_until(client, **expected):
    deadline = time.monotonic() + 120
    while not expected.items() <= (details := client.get("/model").json()).items():
        assert time.monotonic() < deadline, details
        time.sleep(0.05)


@pytest.fixture(scope="module")
def server(tmp_path_factory, click_model):
    path = tmp_path_factory.mktemp("served") / "model.propense"
    click_model.save(path)

    def swap(model):
        loads = client.get("/model").json()["loads"]
        model.save(path)
        wait_until(client, loads=loads + 1)

    with serving(path) as client:
        yield SimpleNamespace(client=client, path=path, swap=swap)


@pytest.fixture(scope="module")
def match_model(interactions):
    return propense.train_match(interactions)


def answer(server, path="/score", **body):
    response = server.client.post(path, json=body)
    assert response.status_code == 200, response.text
    return pl.DataFrame(response.json()["rows"], infer_schema_length=None)


def test_the_manuals_requests_are_answered(server, click_model):
    server.swap(click_model)
    manual = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
    requests = re.findall(r"curl localhost:8000(\S+) -d '(.*?)'", manual, re.DOTALL)
    assert [answer(server, path, **json.loads(body)).height for path, body in requests] == [1, 1]


@pytest.mark.parametrize(
    "options",
    [*({"model": name} for name in ("auto", "stack", *SINGLE_MODELS)), {"set": {"solver": "online", "hash_bits": 12}}],
    ids=str,
)
def test_http_python_and_the_command_agree_on_clicks(server, impressions, options, run):
    options = {"set": quick(CLICK_LEARNERS, options)} | options
    model, late = propense.train_clicks(impressions.early[:3000], **options), impressions.late[:70]
    server.swap(model)
    late.write_csv("late.csv")
    expected = model.score(late)["probability"].to_list()
    assert pl.read_csv(run("score", server.path, "late.csv").out.encode())["probability"].to_list() == expected
    assert answer(server, rows=as_sent(late))["probability"].to_list() == expected
    assert answer(server, rows=as_sent(late[3]))["probability"][0] == pytest.approx(expected[3], abs=1e-7)

    candidates, user = late.drop(*USER_COLUMNS, "position").with_row_index(), late[0].select(USER_COLUMNS)
    ranked = answer(server, "/rank", user=as_sent(user)[0], candidates=as_sent(candidates), top=20)
    expected = model.score(candidates.join(user, how="cross"), at_position=1)["probability"]
    assert ranked["probability"].to_list() == pytest.approx(expected.sort(descending=True)[:20].to_list(), abs=1e-6)
    assert ranked["probability"].to_list() == pytest.approx(expected[ranked["index"]].to_list(), abs=1e-6)


@pytest.mark.parametrize("target", ["return", "amount"])
def test_http_gives_the_scores_of_the_whole_log(server, log, target):
    server.swap(model := propense.train_activity(log, target=target, max_rows=4000, segments=3))
    scores = model.score(log, as_of="2026-09-01").with_columns(pl.selectors.date().cast(pl.String))
    newest = log.group_by("user_id").agg(pl.min("timestamp")).join(scores, "user_id").sort("timestamp")["user_id"][-1]
    for users in [newest], scores["user_id"][::5]:
        rows = [
            *as_sent(log.filter(pl.col("user_id").is_in(list(users)))),
            {"user_id": users[0], "timestamp": "1970-01-01T00:00:00", "action": "view"},
        ]
        got = answer(server, rows=rows, as_of="2026-09-01").cast(scores.schema)
        assert_frame_equal(got, scores.filter(pl.col("user_id").is_in(list(users))))
        assert metric(server, "propense_score_sum")[None] >= got["probability"].sum() - 1e-6
    assert {"lapse_probability", "expected_value", "next_visit"} <= set(got.columns)
    assert 0 < got["next_visit"].null_count() < got.height
    assert got["next_visit"].str.to_date("%Y-%m-%d").min() > got["as_of"].str.to_date().max()


def test_http_gives_a_match_models_lists(server, interactions, match_model):
    server.swap(match_model)
    history = interactions.filter(user_id="u0007")
    assert_frame_equal(answer(server, rows=as_sent(history), top=5), match_model.score(history, top=5))
    allowed = [f"c1-{number}" for number in range(30)]
    rows = as_sent(history.drop("user_id"))
    ranked = answer(
        server, "/rank", user={"user_id": "u0007"}, rows=rows, candidates=[{"item_id": item} for item in allowed]
    )
    assert_frame_equal(ranked, match_model.score(history, allow=allowed, keep_seen=True))
    assert answer(server, rows=[{"user_id": "new"}], top=3).height == 3


def test_lists_are_read_alike_from_requests_and_json_lines(impressions, click_model, tmp_path):
    rows = impressions.late[:50].with_columns(pl.col("interests").str.split("|"))
    rows.write_ndjson(tmp_path / "rows.jsonl")
    expected = pytest.approx(click_model.score(impressions.late[:50])["probability"].to_list())
    assert click_model.score(tmp_path / "rows.jsonl")["probability"].to_list() == expected
    assert [row["probability"] for row in click_model.live().score(as_sent(rows))] == expected


def test_any_value_is_read_as_in_a_file():
    rng = np.random.default_rng(0)
    words = [
        "",
        "a",
        "7",
        "007",
        "twelve_bytes",
        "thirteen_byte",
        "x" * 40,
        "é",
        "用户",
        *("y" * n for n in range(2, 12)),
    ]
    times = ["2026-03-01T23:30:00Z", "2026-03-02T07:30:00+08:00", "2026-03-02 05:00", "2026-03-04"]
    table = pl.DataFrame(
        {
            "a": rng.choice(words, 4000),
            "n": rng.normal(size=4000),
            "f": rng.random(4000) < 0.5,
            "t": rng.choice([*times[:2], "2026-03-02T05:00:00Z", times[3]], 4000),
            "label": rng.random(4000) < 0.3,
        }
    )
    for zone in "UTC", "Asia/Shanghai":
        model = propense.train_clicks(table, model="lr", set={"l2": 0.1}, timezone=zone)
        live, usual = model.live(), {"a": "a", "n": 0.5, "f": True, "t": times[0]}
        for column, values in {
            "a": [*words, None, 7, 7.0, "7.0", " 7 ", "e\u0301", "a\0b", 10**30, True],
            "n": [None, 3, "1,5", "NA", float("nan"), -1e9],
            "f": [None, False, "TRUE", 1],
            "t": [*times, None, "2026/3/2 8:00", 1772409600],
        }.items():
            for value in values:
                cell = "" if value is None or value != value else str(value)
                expected = model.score(pl.DataFrame([usual | {column: cell}]))["probability"][0]
                assert live.score([usual | {column: value}])[0]["probability"] == pytest.approx(expected, abs=1e-9), (
                    value
                )
    with pytest.raises(InputError, match="no column 'n'"):
        live.score([{"A": "a", "f": True, "t": None}])
    with pytest.raises(InputError, match=r"Row 2, column 'n': 'much'"):
        live.score([usual, usual | {"n": "much"}])


def test_the_token_and_fresh_side_tables(impressions, tmp_path, run):
    people = impressions.early.group_by("user_id").agg(pl.first("age", "interests")).sort("user_id")
    rows = impressions.late[:20].drop("age", "interests")
    model = propense.train_clicks(impressions.early.drop("age", "interests"), users=people, model="mlr", set=QUICK)
    model.save(tmp_path / "model")
    people.write_parquet(tmp_path / "people.parquet")
    assert "token" in run("serve", "model", "--host", "0.0.0.0").err
    with serving(tmp_path / "model", "--users", tmp_path / "people.parquet", "--token", "sesame") as client:
        assert [client.get(path).status_code for path in ("/health", "/model", "/metrics")] == [200, 401, 401]
        assert client.post("/score", json={"rows": []}, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers["Authorization"] = "Bearer sesame"
        (others := people.with_columns(pl.col("interests").reverse())).write_parquet(tmp_path / "new.parquet")
        for loads, table in enumerate([people, others], 1):
            wait_until(client, loads=loads)
            got = answer(SimpleNamespace(client=client), rows=as_sent(rows))["probability"]
            assert got.to_list() == pytest.approx(model.score(rows, users=table)["probability"].to_list(), abs=1e-7)
            if table is people:
                (tmp_path / "new.parquet").replace(tmp_path / "people.parquet")
        assert 'propense_request_seconds_count{path="/score",status="200"} 2.0' in client.get("/metrics").text


def metric(server, name):
    """Return a metric's values by their one label, or by None if they have none."""
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return {next(iter(sample.labels.values()), None): sample.value for sample in samples}


def test_metrics_have_unseen_values_and_scores_of_the_current_model(server, impressions, interactions, match_model):
    odd_name = 'the "d\u00e9vice"\\\n2'
    table = impressions.early.select("age", "timestamp", "click", pl.col("device").alias(odd_name))
    server.swap(propense.train_clicks(table, model="lr"))
    assert metric(server, "propense_unseen_share") == {"age": 0, odd_name: 0}
    rows = as_sent(table[:4])
    rows[0][odd_name] = "watch"
    scores = answer(server, rows=rows)["probability"].to_list()
    candidates = [{odd_name: row[odd_name]} for row in rows]
    user = {"age": "ageless", "timestamp": rows[0]["timestamp"]}
    scores += answer(server, "/rank", user=user, candidates=candidates, top=2)["probability"].to_list()
    assert server.client.post("/score", json={"rows": [{"age": "ageless"}]}).status_code == 422
    assert metric(server, "propense_unseen_share") == {"age": 4 / 8, odd_name: 2 / 8}
    assert metric(server, "propense_unseen_rows_total") == {"age": 4, odd_name: 2}
    assert metric(server, "propense_checked_rows_total") == {None: 8}
    buckets = metric(server, "propense_score_bucket")
    assert buckets == {bound: sum(score <= float(bound) for score in scores) for bound in buckets}
    assert buckets["+Inf"] == 6
    assert metric(server, "propense_score_sum") == {None: pytest.approx(sum(scores))}

    server.swap(match_model)
    scores = answer(server, rows=as_sent(interactions[:1]), top=3)["score"]
    assert metric(server, "propense_score_count") == {None: 3}
    assert metric(server, "propense_score_sum") == {None: pytest.approx(scores.sum())}
    assert metric(server, "propense_unseen_share") == {}


def test_a_monitor_loses_no_request_among_threads(impressions, click_model):
    live = click_model.live()
    monitor = live.start_monitoring()
    rows = [
        row | {"device": "watch"} if index % 3 else row for index, row in enumerate(as_sent(impressions.late[:900]))
    ]

    def score_and_count(index):
        if index % 400 == 0:
            monitor.counts()
        return live.score([rows[index]])[0]["probability"]

    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(score_and_count, range(900)))
    counts = monitor.counts()
    assert (counts.checked_rows, sum(counts.scores_by_bucket), counts.unseen["device"]) == (900, 900, 600)
    assert counts.score_sum == pytest.approx(sum(scores))


def test_swaps_and_a_damaged_file_drop_no_request(server, impressions, click_model):
    other, rows = propense.train_clicks(impressions.early[:3000], model="lr"), as_sent(impressions.late[:1])
    server.swap(click_model)
    going, seen = True, set()

    def ask():
        while going:
            seen.add(round(answer(server, rows=rows)["probability"][0], 6))

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for model in other, click_model, other:
                server.swap(model)
            server.path.write_bytes(server.path.read_bytes()[:-9])
            while server.client.get("/health").json()["status"] != "stale":
                time.sleep(0.05)
        finally:
            going = False
    assert [asker.result() for asker in askers] == [None] * 3
    assert seen == {round(model.score(impressions.late[:1])["probability"][0], 6) for model in (other, click_model)}
    assert "damaged" in server.client.get("/model").json()["problem"]


def test_large_bodies_are_refused_unread(server):
    connection = http.client.HTTPConnection(server.client.base_url.host, server.client.base_url.port, timeout=30)
    connection.request("POST", "/score", headers={"Content-Length": 10**11})
    assert connection.getresponse().status == 413
    connection.close()
    assert server.client.post("/score", content=iter([b" " * MAX_BODY_BYTES, b"{}"])).status_code == 413
    for body in b"", b"[" * 100_000, b'{"rows": [1]}', b'{"rows": [{"a": "\\ud800"}]}', b"\xff":
        assert server.client.post("/score", content=body).status_code == 422


@pytest.mark.parametrize("kind", ["click_model", "model", "match_model"])
def test_generated_requests_get_no_server_error(server, kind, request, log, impressions, interactions):
    server.swap(request.getfixturevalue(kind))
    schema = schemathesis.openapi.from_dict(server.client.get("/openapi.json").json())
    assert {"/score", "/rank", "/health"} <= {*schema}
    usual = as_sent({"click_model": impressions.late, "model": log, "match_model": interactions}[kind][:1])[0]
    cells = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12) | st.datetimes().map(str)
    cells |= st.lists(cells, max_size=2) | st.dictionaries(st.text(max_size=2), cells, max_size=2)
    odd_rows = st.dictionaries(st.sampled_from(list(usual)), cells, max_size=2).map(lambda odd: usual | odd)

    examples = int(os.environ.get("PROPENSE_EXAMPLES", "60"))

    @settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(schema.as_strategy(), st.lists(odd_rows, max_size=3), st.none() | st.dates().map(str))
    def check(case, rows, day):
        assert case.call(base_url=str(server.client.base_url), proxies={"http": ""}).status_code < 500
        for path, body in (
            ("/score", {"rows": rows, "as_of": day}),
            ("/rank", {"user": {"user_id": "u"}, "candidates": rows}),
        ):
            assert server.client.post(path, content=json.dumps(body)).status_code in (200, 422)

    check()
