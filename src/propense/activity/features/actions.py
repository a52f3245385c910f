"""Features of each of the commonest actions."""

import numpy as np

from propense.activity.events.history import EventLog, Events, Histories
from propense.activity.features.decay import fading
from propense.activity.features.scales import Columns, Scale, named
from propense.activity.features.visits import SnapshotRows
from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.io.values.days import MINUTES_A_DAY

MOST_ACTIONS = 10
_FEATURES = {"share:": Scale.SHARE, "log_events_h14:": Scale.PLAIN, "last_events:": Scale.LOG}
_FADING = fading((14,))[:, 0].copy()
_LOGS = np.log1p(np.arange(1024))


def rows_by_action(log: EventLog, until: int, executor: Executor) -> Ints:
    """The number of rows of each action code, up to a day."""

    def tally(histories: Histories) -> Ints:
        minutes, actions, *_ = histories.events
        return np.bincount(actions[minutes < (until + 1) * MINUTES_A_DAY], minlength=len(log.actions))

    return np.sum(executor.map(tally, log.partitions), axis=0)  # type: ignore[no-any-return]


def commonest_actions(log: EventLog, rows: Ints) -> tuple[str, ...]:
    """The actions that get features of their own, by name. One action alone tells nothing."""
    codes = np.argsort(-rows, kind="stable")[: min(MOST_ACTIONS, np.count_nonzero(rows))]
    return tuple(log.actions[code] for code in sorted(codes)) if len(codes) > 1 else ()


def action_features(histories: Histories, rows: SnapshotRows, names: tuple[str, ...], slots: Ints) -> Columns:
    """`slots` gives each action code its place in `names`, or ``len(names)`` if it has none."""
    out = np.empty((len(names), len(_FEATURES), len(rows.days)))
    _sweep(histories.starts, histories.events, slots, rows, _FADING, _LOGS, out)
    columns: Columns = {}
    for name, values in zip(names, out, strict=True):
        columns |= named({feature + name: scale for feature, scale in _FEATURES.items()}, values)
    return columns


@kernel
def _sweep(
    starts: Ints, events: Events, slots: Ints, rows: SnapshotRows, fade: Floats, logs: Floats, out: Floats
) -> None:
    n_slots = len(out) + 1
    total, decayed, latest, latest_day = (
        np.empty(n_slots),
        np.empty(n_slots),
        np.empty(n_slots),
        np.zeros(n_slots, np.int64),
    )
    for user in range(len(starts) - 1):
        event, day, overall = starts[user], 0, 0.0
        total[:] = decayed[:] = latest[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while event < starts[user + 1] and events.minutes[event] < (rows.days[row] + 1) * MINUTES_A_DAY:
                slot, day = slots[events.actions[event]], events.minutes[event] // MINUTES_A_DAY
                # A day's volume joins the decayed sum once the action's next day begins.
                if day != latest_day[slot]:
                    n = latest[slot]
                    decayed[slot] += logs[int(n)] if n < len(logs) and n == int(n) else np.log1p(n)
                    decayed[slot] *= fade[min(abs(day - latest_day[slot]), len(fade) - 1)]
                    latest[slot], latest_day[slot] = 0.0, day
                count = events.counts[event] if len(events.counts) else 1.0
                latest[slot], total[slot], overall = latest[slot] + count, total[slot] + count, overall + count
                event += 1
            for slot in range(len(out)):
                n, since = latest[slot], min(abs(rows.days[row] - latest_day[slot]), len(fade) - 1)
                log_n = logs[int(n)] if n < len(logs) and n == int(n) else np.log1p(n)
                out[slot, 0, row] = total[slot] / overall
                out[slot, 1, row] = (decayed[slot] + log_n) * fade[since]
                out[slot, 2, row] = n if latest_day[slot] == day else 0.0
