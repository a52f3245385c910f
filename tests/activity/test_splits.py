import numpy as np
import pytest
from logs import steady_log

from propense.activity.events.columns import EventColumns
from propense.activity.events.reading import read_log
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.sampling import count_labels, sample_snapshots
from propense.activity.fitting.splits import SplitPart, time_splits
from propense.core.executor import Executor
from propense.learners.dataset import sampling_rates


@pytest.mark.parametrize("horizon", [1, 2, 7, 30])
def test_no_label_window_reaches_the_next_period(horizon):
    for last_day in range(400):
        for split in time_splits(0, last_day, horizon):
            assert (split.train.first_day, split.test.last_day) == (0, last_day)
            for earlier, later in (split.train, split.valid), (split.valid, split.test):
                assert earlier.first_day <= earlier.last_day
                assert earlier.last_day + horizon <= later.first_day or earlier.high <= later.low
            assert split.n_periods < 3 or split.train.last_day + 1 >= horizon


@pytest.mark.parametrize(("log_days", "periods"), [(8, 1), (17, 1), (18, 2), (27, 2), (28, 3), (365, 3)])
def test_longer_logs_get_more_periods(log_days, periods):
    assert next(time_splits(0, log_days - 8, 7)).n_periods == periods


def test_rates_are_capped_and_give_the_requested_rows():
    assert sampling_rates(np.array([100.0, 3, 1]), 10.0, 14).tolist() == pytest.approx([1, 0.3, 0.1])
    assert sampling_rates(np.array([100.0, 3, 1]), 10.0, 50).tolist() == [1, 1, 1]


def test_weights_undo_the_sampling_of_labels():
    executor = Executor(1)
    log = read_log(steady_log(0, 20_000, 60, 0.01)[0], EventColumns(), None, executor)
    snapshots, part = Snapshots(log, TargetSpec()), SplitPart(log.first_day, log.last_day - 7)
    counts = count_labels(snapshots, part.first_day, part.last_day, executor)
    training, evaluation = sample_snapshots(
        snapshots, [counts.training_plan(part, 30_000), counts.evaluation_plan(part, 30_000)], 0, executor
    )
    rate = counts.n_rows[:, 1].sum() / counts.n_rows.sum()

    assert counts.n_rows.sum() == 20_000 * 53
    assert [len(training.dataset), len(evaluation.dataset)] == pytest.approx([30_000, 30_000], rel=0.02)
    assert training.dataset.y.mean() > 2.5 * rate
    assert np.average(training.dataset.y, weights=training.dataset.weights) == pytest.approx(rate, rel=0.04)
    assert evaluation.dataset.y.mean() == pytest.approx(rate, rel=0.06)
    assert np.ptp(evaluation.dataset.weights) == 0
