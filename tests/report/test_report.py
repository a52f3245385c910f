"""The report's figures, and the page in a real browser."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import propense
from propense.activity.report import report_content
from propense.metrics.intervals import Estimate

HOSTILE = "<img src=//example.invalid/x onerror=alert(1)></script>{{ 7*7 }}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's report. Afterwards it must have logged nothing and asked for nothing."""
    trouble, context = [], browser.new_context(offline=True)

    def opened(model, width=1200):
        model.report(tmp_path / "report.html")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, trouble.append)
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator(".chart").count() == page.locator(".chart:has(.scatterlayer .trace)").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield opened
    context.close()
    assert not trouble


def matrix(page):
    return [int(page.inner_text(f"#{name}").replace(",", "")) for name in ("hits", "false-alarms", "misses", "rest")]


def test_the_daily_report(opened, log, tmp_path):
    hostile = log.with_columns(pl.col("action").replace("search", HOSTILE))
    for day in "2026-08-27", "2026-09-05":
        propense.daily(hostile, tmp_path / "daily", as_of=day, model="lr", segments=8)
    page = opened(SimpleNamespace(report=lambda path: shutil.copy(tmp_path / "daily" / "report.html", path)), 390)
    assert page.locator(".chart").count() == 6
    assert HOSTILE in page.inner_text("#segments")


def test_a_match_report_has_every_source(opened, interactions):
    model = propense.train_match(interactions)
    page = opened(model, 390)
    assert page.locator("#sources tr:has(.bar)").count() == 1 + len(model.fitted.sources.names)
    assert f"{model.test.recall.value:.1%}" in page.inner_text("#verdict")


@pytest.mark.parametrize("task", ["activity", "clicks"])
def test_the_control_updates_the_confusion_matrix(opened, model, click_model, task):
    trained = model if task == "activity" else click_model
    page, table = opened(trained), trained.tables["thresholds"]
    table = (
        table.reverse().select("tn", "fn", "fp", "tp") if task == "activity" else table.select("tp", "fp", "fn", "tn")
    )
    assert page.locator("#accuracy .chart").count() == 4
    for index in 0, 40, 150:
        page.fill("#threshold", str(index))
        assert matrix(page) == list(table.row(index))
    page.fill("#cost-of-acting", "2")
    page.fill("#cost-of-missing", "7")
    costs = [2 * (hits + false_alarms) + 7 * misses for hits, false_alarms, misses, _ in table.rows()]
    assert page.inner_text("#cost") == f"{costs[150]:,}"
    page.click("#cheapest")
    assert page.inner_text("#cost") == f"{min(costs):,}"


@pytest.mark.parametrize("width", [375, 1200])
def test_chinese_displays_and_hostile_text_stays_text(opened, log, impressions, width):
    actions = pl.col("action").replace({"view": HOSTILE, "search": "浏览商品"})
    page = opened(
        propense.train_activity(log.with_columns(actions), target_action=HOSTILE, segments=8, max_rows=5000), width
    )
    assert (
        HOSTILE in page.inner_text("header"),
        "浏览商品" in page.inner_text("main"),
        page.locator("img").count(),
    ) == (True, True, 0)
    table = impressions.early.rename({"price": HOSTILE, "category": "类别"})
    mlr = propense.train_clicks(table, model="mlr")
    page = opened(mlr, width)
    assert (
        HOSTILE in page.inner_text("#drivers"),
        "类别" in page.inner_text("#drivers"),
        page.locator("img").count(),
    ) == (True, True, 0)
    assert page.locator("#regions tr").count() == 13 - mlr.fitted.training.collapsed_regions


def test_reports_of_odd_models_open(opened, log, impressions):
    tiny = propense.simulate_events(60, 30)
    for model in (
        propense.train_activity(tiny.select("user_id", "timestamp"), model="tree", tune=True),
        propense.train_activity(log, target="amount", model="mlr", active_within=7, max_rows=3000),
        propense.train_clicks(impressions.early[:150], set={"solver": "online", "hash_bits": 10}),
    ):
        assert opened(model).inner_text("#verdict h2") == model._report_content().verdict.headline


def test_its_size_does_not_grow_with_the_data(model, tmp_path):
    larger = propense.train_activity(
        propense.simulate_events(12_000, 140), max_rows=20_000, segments=len(model.segments)
    )
    sizes = [
        trained.report(tmp_path / "report.html") or (tmp_path / "report.html").stat().st_size
        for trained in (model, larger)
    ]
    assert abs(sizes[1] - sizes[0]) < 10_000


@pytest.mark.parametrize(
    ("changes", "tone", "words"),
    [
        ({}, "good", "beats going by recency alone."),
        ({"gain": Estimate(0.01, -0.01, 0.03)}, "mixed", "no better"),
        ({"gain": Estimate(-0.05, -0.08, -0.02)}, "poor", "does worse"),
        ({"predicted": Estimate(0.9, 0.89, 0.91)}, "mixed", "level was off"),
        ({"positives": 5}, "mixed", "too little data"),
    ],
)
def test_the_verdict_follows_the_figures(model, changes, tone, words):
    training = replace(model.fitted.training, test=replace(model.fitted.training.test, **changes))
    verdict = report_content(replace(model.fitted, training=training)).verdict
    assert (verdict.tone, words in verdict.headline) == (tone, True)


def test_rules_are_true_of_the_rows(impressions):
    table = impressions.early.select("click", "price", "device")
    table = table.with_columns(
        click=(pl.col("click") == 1) | ((pl.col("price") > 30) & (pl.col("device") == "desktop"))
    )
    model = propense.train_clicks(table, model="tree", set={"max_depth": 2})
    rule, share, rate = model.tables["rules"].sort("rate").select("rule", "share", "rate").row(-1)
    price = float(rule.partition("price over ")[2].split()[0])
    matching = table.filter(pl.col("price") > price, device="desktop")
    assert ("device is desktop" in rule, price) == (True, pytest.approx(30, abs=1))
    assert (share, rate) == pytest.approx((matching.height / table.height, matching["click"].mean()), abs=1e-3)
    assert f"{rate:.1%} clicked" in model.summary()


def test_a_notebook_gets_a_summary_and_every_table(model, click_model):
    for trained in model, click_model:
        assert "beats" in trained._repr_html_()
        assert "<script" not in trained._repr_html_()
        assert {"importance", "rules", "calibration", "thresholds", "costs", "measures", "health"} < set(trained.tables)
        assert all(table.height for table in trained.tables.values())


def test_train_and_report_write_the_same_page(log, run):
    log.write_csv("events.csv")
    assert not run("train", "activity", "events.csv", "--out", "m.propense", "--max-rows", 3000).code
    assert not run("report", "m.propense", "--out", "again.html").code
    assert Path("again.html").read_bytes() == Path("m.report.html").read_bytes()
    assert run("report", "m.propense", "--out", "events.csv").code == 2
    assert not run("train", "activity", "events.csv", "--out", "n.propense", "--max-rows", 3000, "--report", "").code
    assert not Path("n.report.html").exists()
