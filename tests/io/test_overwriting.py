"""No command replaces real data, and a failing disk, a fork or a stalled client ends in a clear way."""

import datetime as dt
import os
import re
import socket
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import propense
from propense import InputError
from propense.cli.simulated_data import is_simulation
from propense.io.results import is_result

PLACES = ["e.csv", "e.tsv.gz", "e[1].parquet", "e[1].jsonl", "e.xlsx", "e/", "sqlite:///shop.db#events"]
REAL = pl.DataFrame(
    {
        "user_id": ["u1", "u2", "u1"],
        "timestamp": [dt.datetime(2026, 3, 1, 9, 5, 7), dt.datetime(2026, 3, 1, 10), dt.datetime(2026, 3, 1, 18, 30)],
        "action": ["view", "view", "buy"],
        "amount": [None, None, 9.5],
    }
)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(script, folder):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(autouse=True)
def _absolute_search_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(propense.__file__).parents[1]))


@pytest.mark.parametrize("out", PLACES)
def test_a_simulation_replaces_real_data_only_when_forced(run, out):
    propense.write(REAL, out)
    before = contents(run.folder)
    refused = run("simulate", "events", "--users", 20, "--out", out)
    assert (refused.code, "--force" in refused.err) == (2, True)
    assert contents(run.folder) == before
    assert run("simulate", "clicks", "--rows", 50, "--out", out, "--force").code == 0
    assert contents(run.folder) != before


@pytest.mark.parametrize("out", PLACES)
@pytest.mark.parametrize(("kind", "size"), [("events", "--users"), ("clicks", "--rows"), ("interactions", "--users")])
def test_a_simulation_replaces_an_earlier_one(run, out, kind, size):
    for seed, count in enumerate([40, 1, 7]):
        result = run("simulate", kind, size, count, "--seed", seed, "--out", out)
        assert result.code == 0, result.err


def test_simulations_of_any_shape_are_known():
    for seed, days in enumerate([1, 2, 30, 400]):
        assert is_simulation(propense.simulate_events(300, days, seed).lazy())
        assert is_simulation(propense.simulate_interactions(300, days, seed).lazy())


def test_real_rows_after_a_simulation_are_safe(run, log):
    propense.write([log, REAL], "events.csv")
    assert run("simulate", "events", "--out", "events.csv").code == 2


@pytest.mark.parametrize("content", ["用户;时间\n甲;2026\n".encode("gbk"), "a\tb\n1\t2\n".encode("utf-16"), b"id\n7\n"])
def test_a_file_in_another_form_is_safe(run, content):
    Path("events.csv").write_bytes(content)
    assert run("simulate", "events", "--out", "events.csv").code == 2
    assert Path("events.csv").read_bytes() == content


def test_real_data_in_an_earlier_demos_folder_is_safe(run):
    Path(".propense-demo").touch()
    REAL.write_csv("events.csv")
    before = contents(run.folder)
    assert "not from a simulation" in run("demo", "--out", ".").err
    assert contents(run.folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "train activity events.parquet --out other.csv",
        "train activity events.parquet --out new --report page.html",
        "export model --out other.csv",
        "export model --out other.zip",
        "report model --out page.html",
        "score model events.parquet --out other.csv",
        "score model events.parquet --out other/",
        "snapshots events.parquet --out other.csv",
        "daily events.parquet --dir daily --out other.csv",
    ],
)
def test_no_result_replaces_a_file_of_another_kind(run, log, model, command):
    log.write_parquet("events.parquet")
    model.save("model")
    REAL.write_csv("other.csv")
    propense.write(REAL, "other/")
    Path("other.zip").write_bytes(b"PK\3\4" + bytes(26) + b'manifest.json{"name": "an app"}')
    Path("page.html").write_text("<!doctype html><p>My notes")
    before = contents(run.folder)
    result = run(*command.split())
    assert (result.code, "delete it first" in result.err) == (2, True)
    assert before.items() <= contents(run.folder).items()


def test_results_replace_earlier_ones(run, log, model):
    log.write_parquet("events.parquet")
    model.save("model")
    for command in 2 * ["export model --out copy", "report model", "score model events.parquet --out out.xlsx"]:
        assert run(*command.split()).code == 0


def test_results_are_known_by_their_columns(log, model, click_model, impressions):
    assert is_result(model.score(log).columns)
    assert is_result(click_model.score(impressions.late[:5], reasons=2).columns)
    assert is_result(propense.snapshots(log, features="core").columns)
    assert not is_result(["user_id", "probability", "click"])


def test_write_keeps_a_log_from_its_scores(log, model, tmp_path):
    assert propense.write(log, tmp_path / "events.csv") == log.height
    with pytest.raises(InputError, match="not an earlier result"):
        propense.write(model.score(log), tmp_path / "events.csv")
    assert pl.read_csv(tmp_path / "events.csv").shape == log.shape


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (REAL.to_pandas(), "not pandas.DataFrame"),
        (REAL.lazy(), "not polars.LazyFrame"),
        (REAL.to_dicts(), "not dict"),
        (None, "not NoneType"),
        ([], "no batches"),
        ([REAL, REAL.drop("amount")], "same columns"),
    ],
)
def test_write_names_a_wrong_argument(tmp_path, batches, message):
    with pytest.raises(InputError, match=message):
        propense.write(batches, tmp_path / "out.csv")
    with pytest.raises(InputError, match="the table first"):
        propense.write("out.csv", REAL)
    assert not contents(tmp_path)


def test_a_linked_folder_is_written_through(tmp_path):
    (tmp_path / "disk").mkdir(0o750)
    (tmp_path / "link").symlink_to("disk")
    propense.write([REAL, REAL], f"{tmp_path}/link/")
    propense.write(REAL, f"{tmp_path}/link/")
    assert (tmp_path / "link").is_symlink()
    assert pl.read_parquet(tmp_path / "disk").equals(REAL)
    assert stat.S_IMODE((tmp_path / "disk").stat().st_mode) == 0o750


@pytest.mark.parametrize("out", ["out.csv", "out/"])
def test_a_result_is_on_disk_before_the_earlier_one_goes(tmp_path, monkeypatch, out):
    propense.write(REAL, f"{tmp_path}/{out}")
    earlier, synced = set(contents(tmp_path).values()), {}

    def record(descriptor):
        synced[os.fstat(descriptor).st_ino] = earlier <= set(contents(tmp_path).values())

    monkeypatch.setattr(os, "fsync", record)
    propense.write([REAL[:1], REAL[1:]], f"{tmp_path}/{out}")
    assert all(synced[path.stat().st_ino] for path in tmp_path.rglob("*"))
    assert tmp_path.stat().st_ino in synced


@needs_fork
@pytest.mark.parametrize("out", ["e.xlsx", "e/", "sqlite:///shop.db#events"])
def test_a_full_disk_is_a_failure_of_the_machine(tmp_path, out):
    result = python(
        "import resource; from propense.cli.app import main; import propense.io.writers.output, xlsxwriter\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        f"main(['simulate', 'events', '--users', '100', '--out', {out!r}])",
        tmp_path,
    )
    assert result.returncode == 1
    assert re.search(r"Error: .*(File too large|disk)", result.stderr)
    assert "Traceback" not in result.stderr


def test_damaged_machine_code_is_compiled_again(tmp_path):
    def run():
        return python("import probe", tmp_path).stdout.strip()

    (tmp_path / "probe.py").write_text(
        "from propense.core.compilation import kernel\n@kernel\ndef shifted(x):\n    return x + 0x12345678\n"
        "print(hex(shifted(0)), len(shifted.stats.cache_hits))"
    )
    assert run() == "0x12345678 0"
    cached = next(tmp_path.glob("__pycache__/*.nbc"))
    cached.write_bytes(cached.read_bytes().replace(b"\x78\x56\x34\x12", b"\x79\x56\x34\x12"))
    assert [run(), run()] == ["0x12345678 0", "0x12345678 1"]


IN_CHILD = """
import os, signal, propense

def in_child(work):
    if not os.fork():
        signal.alarm(120)
        try:
            work()
            print("worked", flush=True)
        except RuntimeError as error:
            print("refused" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()
"""


@needs_fork
def test_a_child_that_would_hang_raises(click_model, impressions, tmp_path):
    click_model.save(tmp_path / "model")
    impressions.late[:50].write_csv(tmp_path / "ads.csv")
    script = """
simulate = propense.simulate_events
in_child(lambda: simulate(10))
model = propense.load("model")
in_child(lambda: model.score("ads.csv"))
live = model.live()
model.score("ads.csv")
in_child(lambda: model.score("ads.csv"))
in_child(lambda: live.score([dict.fromkeys(live.columns)]))
in_child(lambda: propense.train_clicks("ads.csv"))
in_child(lambda: simulate(10))
in_child(lambda: propense.load("model"))
print(model.score("ads.csv").height)
"""
    assert python(IN_CHILD + script, tmp_path).stdout.split() == ["worked", "worked", *5 * ["refused"], "50"]


@pytest.mark.skipif(sys.platform != "linux", reason="the fault is in GNU's OpenMP")
def test_lightgbm_works_in_a_child_after_it_worked_in_the_parent(tmp_path):
    script = """
import lightgbm, numpy as np, propense.core.executor
x = np.random.default_rng(0).random((2000, 4))
def fit():
    lightgbm.train({"num_threads": 2, "verbose": -1}, lightgbm.Dataset(x, x[:, 0]), 2)
fit()
in_child(fit)
fit()
"""
    result = python(IN_CHILD + script, tmp_path)
    assert (result.returncode, result.stdout) == (0, "worked\n")


def test_a_stalled_client_does_not_keep_the_server_alive(click_model, tmp_path):
    click_model.save(tmp_path / "model")
    script = (
        "import propense.serve.run, propense.cli.app; propense.serve.run._SECONDS_TO_FINISH /= 50\n"
        "propense.cli.app.main(['serve', 'model', '--port', '0'])"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(match[1] for line in server.stderr if (match := re.search(r"http://.*:(\d+)", line)))
            with socket.create_connection(("127.0.0.1", int(port)), timeout=60) as client:
                client.sendall(b"POST /score HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 99\r\n\r\n")
                assert b" 100 " in client.recv(1000)
                client.sendall(b'{"rows"')
                server.terminate()
                server.wait(60)
                assert b" 503 " in client.recv(1000)
        finally:
            server.kill()
        assert "Traceback" not in server.stderr.read()
