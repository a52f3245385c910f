"""Single rows, ranking, HTTP, and a load run with model swaps.

Usage: python benchmarks/serving.py SCRATCH_FOLDER [TABLES_FOLDER]. With the click tables, a real row is timed too.
"""

import json
import multiprocessing
import os
import selectors
import socket
import sys
import threading
import time
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import uvicorn
from fastapi import Response
from peer_sparse import SIZES
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import propense
from propense.serve.app import create_app
from propense.serve.reloader import ModelReloader

LEARNERS = "lr", "mlr", "fm", "gbdt", "gbdt-lr", "mlp", "forest", "auto"
CONNECTIONS = 8


def simulate(rows=40_000):
    rng = np.random.default_rng(0)
    ids = [(size * rng.random(rows) ** 3).astype(int) for size in SIZES]
    z = (
        sum(rng.normal(0, 0.3, size)[own] for size, own in zip(SIZES, ids, strict=True))
        + (ids[0] % 2 == ids[1] % 2)
        - 2
    )
    columns = {f"f{at}": [f"v{value:x}" for value in own] for at, own in enumerate(ids)}
    return pl.DataFrame(columns), rng.random(rows) < 1 / (1 + np.exp(-z))


def microseconds(call, inputs):
    """The median and the 99th percentile."""
    call(inputs[0])
    times = []
    for own in inputs:
        started = time.perf_counter()
        call(own)
        times.append(time.perf_counter() - started)
    return np.percentile(times, [50, 99]) * 1e6


def in_process(table, y, folder):
    rows = table.head(2000).to_dicts()
    # It looks through all its categories on each call, so it gets only the commonest: with all, it is far slower.
    common = [sorted(column.value_counts(sort=True)[column.name][:100]) for column in table]
    encoder = OrdinalEncoder(categories=common, handle_unknown="use_encoded_value", unknown_value=-1)
    peer = make_pipeline(encoder, lightgbm.LGBMClassifier(verbose=-1, n_jobs=1)).fit(table.to_numpy(), y)
    theirs = microseconds(lambda row: peer.predict_proba(np.array([list(row.values())], object)), rows[:300])
    print(f"scikit-learn and LightGBM: p50 {theirs[0]:,.0f} us, p99 {theirs[1]:,.0f} us")
    user, candidates = dict(list(rows[0].items())[:12]), [dict(list(row.items())[12:]) for row in rows[:500]]
    for name in LEARNERS:
        if not (path := folder / f"serving-{name}.propense").exists():
            propense.train_clicks(table.with_columns(label=y), model=name).save(path)
        live = propense.load(path).live()
        one = microseconds(lambda row, live=live: live.score([row]), rows)
        many = microseconds(lambda own, live=live: live.rank(user, own), [candidates] * 100)
        print(
            f"{name:8} one row: p50 {one[0]:,.0f} us, p99 {one[1]:,.0f} us, {theirs[0] / one[0]:.0f} times as fast; "
            f"500 candidates: p50 {many[0]:,.0f} us, p99 {many[1]:,.0f} us, {500 * one[0] / many[0]:.0f} times"
        )


def real_row(plain_rows, folder, tables):
    """Time a KuaiRand row as JSON brings it, with a time, a list, nulls and IDs such as 9.0, beside a plain row."""
    if not (path := folder / "serving-kuairand.propense").exists():
        propense.train_clicks(tables / "kuairand_train.parquet").save(path)
    real_rows = json.loads(pl.read_parquet(tables / "kuairand_test.parquet").drop("label").head(2000).write_json())
    real_live, plain_live = propense.load(path).live(), propense.load(folder / "serving-auto.propense").live()
    real = microseconds(lambda row: real_live.score([row]), real_rows)
    plain = microseconds(lambda row: plain_live.score([row]), plain_rows)
    print(f"kuairand one row: p50 {real[0]:,.0f} us, p99 {real[1]:,.0f} us, {real[0] / plain[0]:.1f} times a plain one")


def serve(path, listener):
    """The product's server, with one more endpoint that does nothing."""
    holder = ModelReloader(path, None, None)
    app = create_app(holder)

    @app.post("/empty")
    async def empty():
        return Response()

    with holder.watching():
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run([listener])


def load(address, path, rows, seconds):
    """Requests a second, their p50 and p99 in microseconds, and how many failed."""
    bodies = [json.dumps({"rows": [row]}).encode() for row in rows]
    requests = [
        b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (path, len(own), own) for own in bodies
    ]
    selector, times, failed, sent = selectors.DefaultSelector(), [], 0, {}
    for _ in range(CONNECTIONS):
        selector.register(connection := socket.create_connection(address), selectors.EVENT_READ)
        connection.sendall(requests[0])
        sent[connection] = time.perf_counter(), b""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for key, _ in selector.select():
            started, text = sent[connection := key.fileobj]
            text += connection.recv(65_536)
            sent[connection] = started, text
            if text.endswith(b"}" if path == b"/score" else b"\r\n\r\n"):
                failed += not text.startswith(b"HTTP/1.1 200")
                times.append(time.perf_counter() - started)
                sent[connection] = time.perf_counter(), b""
                connection.sendall(requests[len(times) % len(requests)])
    for connection in sent:
        connection.close()
    return len(times) / seconds, *np.percentile(times, [50, 99]) * 1e6, failed


def over_http(rows, folder):
    served, listener = folder / "served.propense", socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def swap(name):
        served.with_suffix(".new").write_bytes((folder / f"serving-{name}.propense").read_bytes())
        served.with_suffix(".new").replace(served)

    def megabytes():
        return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    swap("lr")
    server, address = (
        multiprocessing.get_context("spawn").Process(target=serve, args=(served, listener)),
        listener.getsockname(),
    )
    server.start()
    load(address, b"/score", rows, 5)
    for name in "lr", "mlr", "auto":
        swap(name)
        load(address, b"/score", rows, 2)
        runs = np.median([[load(address, path, rows, 1) for path in (b"/empty", b"/score")] for _ in range(5)], axis=0)
        print(f"{name:8} {runs[1, 0]:,.0f} a second, {runs[1, 0] / runs[0, 0]:.0%} of {runs[0, 0]:,.0f} empty ones")
        print(f"         p50 {runs[1, 1]:,.0f} us, p99 {runs[1, 2]:,.0f} us over {CONNECTIONS} connections")
    for _ in range(3):
        for at in range(10):
            threading.Timer(at, swap, [("lr", "mlr")[at % 2]]).start()
        rate, _, slowest, failed = load(address, b"/score", rows, 10)
        print(f"Ten swaps: {10 * rate:,.0f} requests, {failed} failed, p99 {slowest:,.0f} us, {megabytes():,.0f} MB")
    server.terminate()


if __name__ == "__main__":
    features, labels = simulate()
    in_process(features, labels, Path(sys.argv[1]))
    if sys.argv[2:]:
        real_row(features.head(2000).to_dicts(), Path(sys.argv[1]), Path(sys.argv[2]))
    over_http(features.head(2000).to_dicts(), Path(sys.argv[1]))
