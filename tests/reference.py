"""The features as docs/methods.md defines them, for one user and day, written to be obvious."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np


def snapshot(events, day, first_day, actions, horizon=7, passive=(), target=()):
    """`events` are one user's (day, minute, action, count, amount). None if they have not been seen by `day`."""
    events = [event for event in events if event[3] > 0]
    past = [event for event in events if event[0] <= day]
    active = [event for event in past if event[2] not in passive]
    if not active:
        return None
    days = sorted({event[0] for event in active})
    row = core(active, days, day) | frequency(days, day, horizon) | rhythm(days, day, horizon)
    row["arrival"] = min(days[0] - first_day, 28)
    by_visit = [[event for event in active if event[0] == visit] for visit in days]
    row |= size("events", [sum(event[3] for event in visit) for visit in by_visit], days, day)
    row |= size("amount", [sum(event[4] for event in visit) for visit in by_visit], days, day)
    row |= size("minutes", [np.ptp([event[1] for event in visit]) for visit in by_visit], days, day)
    row["last_hour"] = max(event[1] for event in by_visit[-1]) / 60
    for weekday, name in enumerate(["thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday"]):
        row[f"on_{name}"] = day % 7 == weekday
    for action in actions:
        row |= of_action(past, action, day)
    for prefix, names in ("target_", target), ("passive_", passive):
        action_days = sorted({event[0] for event in past if event[2] in names})
        features = of_action_set(action_days, day, row["age"], horizon)
        row |= {prefix + name: value for name, value in features.items()}
    returns = [event for event in events if (event[2] in target if target else event[2] not in passive)]
    return row | {"label": any(day < event[0] <= day + horizon for event in returns)}


def core(events, days, day):
    by_action = Counter()
    for _, _, action, count, _ in events:
        by_action[action] += count
    total = by_action.total()

    def between(first, last):
        return sum(event[3] for event in events if first <= event[0] <= last)

    return {
        "total_events": total,
        "age": day - days[0],
        "recency": day - days[-1],
        "active_days": len(days),
        "active_rate": len(days) / (day - days[0] + 1),
        "trend": between(day - 6, day) - between(day - 13, day - 7),
        "longest_streak": max(streak(days, visit) for visit in days),
        "action_types": len(by_action),
        "top_share": max(by_action.values()) / total,
        "entropy": -sum(n / total * math.log2(n / total) for n in by_action.values()),
    }


def streak(days, until):
    return 1 + streak(days, until - 1) if until in days else 0


def decayed(days, day, half_life):
    return sum(0.5 ** ((day - past) / half_life) for past in days)


def frequency(days, day, horizon):
    first, last = (days[0], days[-1]) if days else (day, day)
    row = {}
    for h in 1, 3, 7, 14, 30, 60, 180:
        life = range(first, day + 1)
        covered = [past for past in life if any(0 <= past - visit < horizon for visit in days)]
        row[f"days_h{h}"] = decayed(days, day, h)
        row[f"rate_h{h}"] = (decayed(days[1:], day, h) + 0.1) / (decayed(life, day, h) + 1)
        row[f"coverage_h{h}"] = (decayed(covered, day, h) + 0.5) / (decayed(life, day, h) + 2)
        row[f"rate_at_last_visit_h{h}"] = (decayed(days[:-1], last, h) + 0.3) / (
            decayed(range(first, last + 1), last, h) + 2
        )
    return row


def size(name, values, days, day):
    logs = [math.copysign(math.log1p(abs(value)), value) for value in values]
    row = {"first": logs[0], "last": logs[-1], "mean": np.mean(logs), "max": max(logs)}
    for h in 1, 7, 30:
        row[f"h{h}"] = sum(value * decayed([visit], day, h) for value, visit in zip(logs, days, strict=True))
        row[f"rate_h{h}"] = row[f"h{h}"] / (decayed(range(days[0], day + 1), day, h) + 1)
    return {f"log_{name}_{key}": value for key, value in row.items()}


def rhythm(days, day, horizon):
    gaps, recency = [later - earlier for earlier, later in pairwise(days)], day - days[-1]
    weeks = len({(visit - days[0]) // 7 for visit in days})
    recent = np.array(gaps[::-1][:16])
    weights, logs = 0.8 ** np.arange(len(recent)), np.log(recent)
    centre = (weights @ logs + 0.5 * math.log(day - days[0] + horizon)) / (weights.sum() + 0.5)
    scatter = weights @ (logs - np.average(logs, weights=weights)) ** 2 if gaps else 0
    spread = 0.55 * math.sqrt((scatter + 2) / (weights.sum() + 1))

    def survival(waited):
        return 1 / (1 + ((waited + 0.5) / math.exp(centre)) ** (1 / spread))

    weekdays = Counter(visit % 7 for visit in days[-16:])
    coming = [(day + ahead) % 7 for ahead in range(1, horizon % 7 + 1)]
    return {
        "single_visit": not gaps,
        "lifetime": days[-1] - days[0],
        "active_weeks": weeks,
        "active_week_share": weeks / ((day - days[0]) // 7 + 1),
        "last_streak": streak(days, days[-1]),
        "gap_mean": np.mean(gaps) if gaps else 0,
        "gap_max": max(gaps, default=0),
        "gap_spread": np.std(gaps) / np.mean(gaps) if gaps else 0,
        "gap_last": [0, *gaps][-1],
        "gap_before_last": [0, 0, *gaps][-2],
        "recency_over_mean_gap": recency / np.mean(gaps) if gaps else 0,
        "recency_over_max_gap": recency / max(gaps) if gaps else 0,
        "gap_typical": math.exp(centre),
        "gap_log_spread": spread,
        "gap_survival": survival(recency),
        "gap_hazard": np.clip(1 - survival(recency + horizon) / survival(recency), 1e-4, 1 - 1e-4),
        "longer_gaps": sum(recent > recency),
        "longer_gaps_ended": (sum((recent > recency) & (recent <= recency + horizon)) + 0.3)
        / (sum(recent > recency) + 1.5),
        "weekday_habit": (max(weekdays.values()) + 0.3) / (weekdays.total() + 2.1),
        "weekday_fit": sum(weekdays[weekday] + 0.3 for weekday in coming) / (weekdays.total() + 2.1),
    }


def of_action(past, action, day):
    by_day = Counter()
    for event in past:
        by_day[event[0]] += event[3] * (event[2] == action)
    return {
        f"share:{action}": by_day.total() / sum(event[3] for event in past),
        f"log_events_h14:{action}": sum(math.log1p(n) * decayed([visit], day, 14) for visit, n in by_day.items()),
        f"last_events:{action}": by_day[max(by_day)],
    }


def of_action_set(days, day, user_age, horizon):
    return frequency(days, day, horizon) | {
        "never": not days,
        "recency": day - days[-1] if days else user_age + 1,
        "days": len(days),
        "rate": (len(days) + 0.1) / (max(user_age, day - days[0] if days else 0) + 2),
        "recency_over_mean_gap": (day - days[-1]) / np.mean(np.diff(days)) if len(days) > 1 else 0,
    }
