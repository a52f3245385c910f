"""The page of a daily run: accuracy, calibration, drift and segments over time."""

from typing import Any

from propense.daily_run.journal import Journal
from propense.report.charts import Chart, over_days
from propense.report.render import offline

_SHOWN_WEEKS, _SHOWN_DAYS, _SHOWN_DECISIONS = 9, 14, 20


def history_page(journal: Journal) -> str:
    """It follows from the journal alone."""
    history, weekly = journal.history(), journal.days[::-7][:_SHOWN_WEEKS][::-1]
    is_total = "mae" in history or journal.options.get("target", "return") != "return"
    rate = ",.3~g" if is_total else ".1%"
    plans = [
        (
            "Expected and observed",
            "The two part where the level is off.",
            {"predicted": "Expected", "observed": "Observed"},
            rate,
        ),
        ("Log loss", "Lower is better. It moves with the observed rate too.", {"log_loss": "Log loss"}, ".3~f"),
        ("Mean absolute error", "Lower is better.", {"mae": "MAE"}, ",.3~g"),
        ("ROC-AUC", "How well the scores ranked.", {"auc": "ROC-AUC"}, ".3f"),
        (
            "Calibration error",
            "The mean gap between expected and observed, by tenths.",
            {"calibration_error": "Error"},
            ".1%",
        ),
        ("Drift", "The largest PSI against the model's training. Over 0.25 is much.", {"psi": "PSI"}, ".2f"),
        (
            "Users on the move",
            "Since the day before.",
            {"started_slipping": "Started slipping", "changed_segment": "Changed segment"},
            ",d",
        ),
    ]
    charts: list[Chart] = [
        over_days(title, caption, history, shown, form)
        for title, caption, lines, form in plans
        if (shown := {name: label for name, label in lines.items() if name in history and history[name].count()})
    ]
    segments: dict[str, list[Any]] = {
        name: [record.segments.get(name, 0) / max(record.rows, 1) for record in weekly]
        for name in dict.fromkeys(name for record in reversed(weekly) for name in record.segments)
    }
    graded = [record for record in journal.days if record.grades]
    return offline(
        "history.html",
        title="Day by day",
        journal=journal,
        last=journal.days[-1],
        graded=graded[-1] if graded else None,
        level="" if is_total else ".1%",
        over_time=charts,
        weekly=weekly,
        segments=segments,
        recent=journal.days[::-1][:_SHOWN_DAYS],
        decisions=journal.decisions[::-1][:_SHOWN_DECISIONS],
    )
