"""Features of each of the commonest actions."""

import numpy as np

from propense.activity.events.history import EventLog, Events, Histories
from propense.activity.features.decay import decay_table
from propense.activity.features.scales import Columns, Scale, named_columns
from propense.activity.features.visits import SnapshotRows
from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.io.values.days import MINUTES_PER_DAY

_MAX_ACTIONS = 10
_FEATURES = {"share:": Scale.SHARE, "log_events_h14:": Scale.PLAIN, "last_events:": Scale.LOG}
"""Each name is followed by that of the action."""
_DECAY = decay_table((14,))[:, 0].copy()
_LOG1P = np.log1p(np.arange(1024))
"""Nearly all counts are small whole numbers, and looking their logarithm up beats computing it."""


def rows_by_action(log: EventLog, until: int, executor: Executor) -> Ints:
    """Return the number of rows of each action code, up to and including the day `until`."""

    def count(histories: Histories) -> Ints:
        events = histories.events
        return np.bincount(events.actions[events.minutes < (until + 1) * MINUTES_PER_DAY], minlength=len(log.actions))

    return np.sum(executor.map(count, log.partitions), axis=0)  # type: ignore[no-any-return]


def commonest_actions(log: EventLog, rows: Ints) -> tuple[str, ...]:
    """Return the actions that get features, given the `rows` of each code. A log's only action would tell nothing."""
    codes = np.argsort(-rows, kind="stable")[: min(_MAX_ACTIONS, np.count_nonzero(rows))]
    return tuple(log.actions[code] for code in sorted(codes)) if len(codes) > 1 else ()


def action_features(histories: Histories, rows: SnapshotRows, actions: tuple[str, ...], slots: Ints) -> Columns:
    """Return the features of `actions`. `slots` gives each action code its index there, or else ``len(actions)``."""
    out = np.empty((len(actions), len(_FEATURES), len(rows.days)))
    _sweep(histories.starts, histories.events, slots, rows, _DECAY, _LOG1P, out)
    columns: Columns = {}
    for action, values in zip(actions, out, strict=True):
        columns |= named_columns({feature + action: scale for feature, scale in _FEATURES.items()}, values)
    return columns


@kernel
def _sweep(
    starts: Ints, events: Events, slots: Ints, rows: SnapshotRows, decay: Floats, log1p: Floats, out: Floats
) -> None:
    """Write the features into `out`, ``(n_actions, 3, n_rows)``. Passive events count here too.

    With ``n(t)`` the user's events of one action on day t, and sums over the days up to the scoring day D::

        share           sum of n(t), over the user's events of all actions
        log_events_h14  sum of log(1 + n(t)) 0.5^((D - t) / 14)
        last_events     n(t) on the user's last day with an event of any action
    """
    n_slots = len(out) + 1  # The last slot takes all other actions.
    total = np.empty(n_slots)
    latest_day = np.zeros(n_slots, np.int64)
    latest_count = np.empty(n_slots)
    decayed = np.empty(n_slots)  # Over the days before `latest_day`, as of that day.
    for user in range(len(starts) - 1):
        event = starts[user]
        day = 0
        all_events = 0.0
        total[:] = decayed[:] = latest_count[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while event < starts[user + 1] and events.minutes[event] < (rows.days[row] + 1) * MINUTES_PER_DAY:
                slot = slots[events.actions[event]]
                day = events.minutes[event] // MINUTES_PER_DAY
                # A day's count joins the decayed sum once the action's next day begins. `latest_day` may be left
                # from the previous user, hence the abs; the sums that it decays are then 0.
                if day != latest_day[slot]:
                    n = latest_count[slot]
                    decayed[slot] += log1p[int(n)] if n < len(log1p) and n == int(n) else np.log1p(n)
                    decayed[slot] *= decay[min(abs(day - latest_day[slot]), len(decay) - 1)]
                    latest_count[slot] = 0.0
                    latest_day[slot] = day
                count = events.counts[event] if len(events.counts) else 1.0
                latest_count[slot] += count
                total[slot] += count
                all_events += count
                event += 1
            for slot in range(len(out)):
                n = latest_count[slot]
                days_since = min(abs(rows.days[row] - latest_day[slot]), len(decay) - 1)
                log_n = log1p[int(n)] if n < len(log1p) and n == int(n) else np.log1p(n)
                out[slot, 0, row] = total[slot] / all_events
                out[slot, 1, row] = (decayed[slot] + log_n) * decay[days_since]
                out[slot, 2, row] = n if latest_day[slot] == day else 0.0
