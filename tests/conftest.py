import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import propense
from propense.cli.app import main


@pytest.fixture(scope="session")
def log():
    """600 users over 70 days."""
    return propense.simulate_events(users=600, days=70, seed=1)


@pytest.fixture(scope="session")
def model(log):
    return propense.train_activity(log)


@pytest.fixture(scope="session")
def impressions():
    """14 days of ads, of which the last fifth are held out."""
    table = propense.simulate_clicks(25_000, seed=1)
    return SimpleNamespace(early=table[:20_000], late=table[20_000:])


@pytest.fixture(scope="session")
def click_model(impressions):
    return propense.train_clicks(impressions.early)


@pytest.fixture(scope="session")
def interactions():
    return propense.simulate_interactions(users=1200, items=400, seed=1)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("PROPENSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are not here; set PROPENSE_DATA to their folder")
    return folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the CLI in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    run.folder = tmp_path
    return run
