"""Errors and notes name an option as its reader would type it."""

import logging

import pytest

import propense
from propense.cli.app import main
from propense.core.errors import InputError, with_keywords
from propense.core.progress import note


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Name it with --users-time.", "Name it with `users_time`."),
        ("Give --as-of 2026-03-01, or --force.", "Give `as_of='2026-03-01'`, or `force=True`."),
        ("Try --horizon 14 (--time '').", "Try `horizon=14` (`time=''`)."),
        ("The column '--user' and the file a--time.csv", "The column '--user' and the file a--time.csv"),
        ("The user's log needs --time, and the item's too.", "The user's log needs `time`, and the item's too."),
    ],
)
def test_flags_become_keywords_and_users_text_stays(written, read):
    assert with_keywords(written) == read


def test_python_reads_keywords_and_the_command_line_flags(tmp_path, capsys):
    path = tmp_path / "events.csv"
    propense.simulate_events(50, 40).write_csv(path)
    with pytest.raises(SystemExit):
        main(["train", "activity", str(path), "--max-rows", "5", "--out", str(tmp_path / "model.propense")])
    assert "--max-rows must be" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"^`max_rows` must be"):
        propense.train_activity(path, max_rows=5)


def test_a_note_in_python_names_the_keyword(caplog):
    with caplog.at_level(logging.WARNING, "propense"):
        note("Change it with --date-order.")
    assert caplog.messages == ["Change it with `date_order`."]
