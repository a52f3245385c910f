"""Training in three rounds, each on sources that have not seen what is asked of them.

The first round's candidates teach the ranker. The second's test it, and then teach it too. The third has every row.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from propense.arrays import Floats, Ints
from propense.errors import InputError
from propense.events.interactions import Interactions
from propense.health import features as feature_checks
from propense.health import rows as row_checks
from propense.health.findings import OK, WARNING, Finding, Health
from propense.io.days import MILLISECONDS_A_DAY
from propense.io.side_table import SideTable
from propense.io.sources import Source
from propense.io.vocabulary import combine, lots, stable_hash
from propense.models.matching.pasts import Pasts
from propense.models.sample import Sample
from propense.partitions import Executor
from propense.progress import counted, note, step
from propense.tasks.match import fusion
from propense.tasks.match.attributes import LATEST, Attributes
from propense.tasks.match.fitted import Fitted, Training
from propense.tasks.match.grading import FUSED, grade, in_chunks
from propense.tasks.match.holdout import EACH_USER, TIME, Ahead, hits, is_late, last_time, suitable_split
from propense.tasks.match.pool import Pool
from propense.tasks.match.sources import MLR, SOURCES, Offer, Sources, Users
from propense.training.dense import DenseFit
from propense.training.settings import Learner

_ROUND_USERS, _FEWEST_USERS, _FEWEST_HITS = 4000, 10, 100
_KEPT_MISSES, _VALIDATING = 0.2, 0.2


@dataclass(frozen=True)
class _Plan:
    """What all rounds share."""

    source: str
    split: str
    learner: Learner
    users: tuple[Attributes, SideTable | None]
    items: tuple[Attributes, SideTable | None]
    executor: Executor


class _Round:
    """Sources fitted to `log`, and what its users did `later`."""

    def __init__(self, plan: _Plan, log: Interactions, later: Interactions) -> None:
        self._plan, self._log, self._later = plan, log, later
        self.clock = np.sort(log.times)[np.arange(513) * (len(log) - 1) // 512]
        self._until = int(self.clock[-1]) if log.columns.time and len(later) else LATEST
        self.pasts = Pasts.of(log.user, log.item, log.times, len(log.users), self.clock)
        self._lots = lots(stable_hash(log.users), plan.learner.seed)
        self.ahead = Ahead.of(self.pasts, later.user, later.item, self._lots, _ROUND_USERS)

    @cached_property
    def users(self) -> Users:
        attributes, side = self._plan.users
        log, until = self._log, np.full(len(self.pasts), self._until)
        if self._plan.split == EACH_USER and log.columns.time and len(self._later):
            until[log.user] = log.times  # The last of a user's rows stands.
        return Users(self.pasts, attributes.of(side, log.users, until))

    @cached_property
    def offer(self) -> Offer:
        plan, (attributes, side) = self._plan, self._plan.items
        step(f"Fitting the sources to {len(self._log):,} interactions")
        items, names = (
            attributes.of(side, self._log.items, self._until),
            SOURCES if plan.source == FUSED else [plan.source],
        )
        follows_user = plan.split == EACH_USER
        return Offer(
            Sources.fit(names, self.users, items, plan.learner, plan.executor, follows_user=follows_user), items
        )

    def examples(self) -> tuple[Sample, Floats, list[str]]:
        """Every candidate that was touched and some of the others; each one's lot by user; the features' names."""
        offer, users, ahead = self.offer, self.users, self.ahead

        def of_chunk(rows: Ints) -> tuple[Floats, Floats, Floats, Floats, list[str]]:
            pool, wanted = (
                Pool(offer, users.take(ahead.users[rows]), SOURCES, fusion.CANDIDATES),
                ahead.wanted.take(rows),
            )
            y, columns, owners = hits(pool.candidates, wanted), fusion.features(pool), ahead.users[rows][pool.owners]
            pairs = combine(owners, pool.candidates.columns.astype(np.int64)).view(np.uint64)
            kept = y | (lots(pairs, self._plan.learner.seed) < _KEPT_MISSES)
            # A user who touches hundreds of items counts once in the recall, and must not decide everything.
            weights = np.where(y, (4 / (3 + np.diff(wanted.starts)[pool.owners])) ** 0.5, 1 / _KEPT_MISSES)
            x = np.array([own[kept] for own in columns.values()], np.float32)
            return x, y[kept].astype(np.float64), weights[kept], self._lots[owners[kept]] * 1000 % 1, list(columns)

        *parts, names = zip(*in_chunks(of_chunk, len(ahead.users), fusion.CANDIDATES, self._plan.executor), strict=True)
        x, y, weights, user_lots = (np.concatenate(own, axis=-1) for own in parts)
        return Sample(x, y=y, weights=weights), user_lots, names[0]


def train(
    log: Interactions,
    users: Source,
    items: Source,
    source: str,
    split: str | None,
    learner: Learner,
    executor: Executor,
) -> Fitted:
    """`learner` is the ranker, and has the sources' parameters too."""
    if min(len(np.unique(own)) for own in (log.user, log.item)) < 2:
        raise InputError(f"The log has {counted(len(log), 'interaction')}. It needs at least two users and two items.")
    if split == TIME and not log.columns.time:
        raise InputError("--split time needs a time column. Name it with --time.")
    if source not in (FUSED, MLR) and not (users is None and items is None):
        note(f"Only MLR and the ranker read attributes, so --model {source} does not use --users and --items.")
        users = items = None
    end = last_time(log)
    until = log.until or (end and (end // MILLISECONDS_A_DAY + 1) * MILLISECONDS_A_DAY - 1)
    user_side, item_side = (
        Attributes().read(own, role, log.columns, until) for own, role in ((users, "user"), (items, "item"))
    )
    plan = _Plan(
        source, split or suitable_split(log), learner,
        (Attributes.fit(user_side, "user", log.users), user_side),
        (Attributes.fit(item_side, "item", log.items), item_side), executor,
    )  # fmt: skip
    side_accounts = [attributes.account(side) for attributes, side in (plan.users, plan.items) if side]
    for account in side_accounts:
        account.log()
    if item_side and plan.items[0].encoder:
        log = replace(log, items=pl.concat([log.items, item_side.keys]).unique(maintain_order=True))

    early, late = _parted(log, plan)
    second = _Round(plan, early, late)
    fitting, examples = _fit_ranker(_Round(plan, *_parted(early, plan)), plan) if source == FUSED else (None, None)
    test, ranker, tables = None, fitting.first if fitting else None, {}
    if len(second.ahead.users) >= _FEWEST_USERS:
        offer = second.offer
        step("Grading on the latest interactions")
        test = grade(offer, second.users, second.ahead, source, ranker, None, learner.seed, executor)
        if fitting and examples:
            more, _, names = second.examples()
            parts = zip((examples.x, examples.y, examples.weights), (more.x, more.y, more.weights), strict=True)
            x, y, weights = (np.concatenate(own, axis=-1) for own in parts)
            ranker = fitting.refitted(Sample(x, y=y, weights=weights))[0]
            tables["importance"] = fusion.importance(ranker, names, more)

    last = _Round(plan, log, log.take(np.zeros(0, np.int64)))
    n_users = int(np.count_nonzero(last.pasts.lengths))
    training = Training(len(log), n_users, end, plan.split, learner.seed, test)
    return Fitted(
        log.columns, tuple(log.items), last.offer.items.rows, plan.items[0], plan.users[0], last.clock, source,
        last.offer.sources, ranker, training, _health(log, last.pasts), tables,
        tuple(account.without_later_rows() for account in (log.account, *side_accounts)),
    )  # fmt: skip


def _parted(log: Interactions, plan: _Plan) -> tuple[Interactions, Interactions]:
    late = is_late(log, plan.split, plan.learner.seed)
    return log.take(np.flatnonzero(~late)), log.take(np.flatnonzero(late))


def _fit_ranker(first: _Round, plan: _Plan) -> tuple[DenseFit | None, Sample | None]:
    """None, where the log is too small to teach one."""
    if len(first.ahead.users) < _FEWEST_USERS:
        return None, None
    examples, user_lots, _ = first.examples()
    learning, valid = (examples.take(np.flatnonzero((user_lots < _VALIDATING) == own)) for own in (False, True))
    if any(min(own.y.sum(), len(own) - own.y.sum()) < least for own, least in ((learning, _FEWEST_HITS), (valid, 10))):
        return None, None
    return fusion.fit_ranker(plan.learner, learning, valid, plan.executor), examples


def _health(log: Interactions, pasts: Pasts) -> Health:
    lengths, counts = pasts.lengths[pasts.lengths > 0], np.bincount(pasts.items)
    items, users = counted(np.median(lengths), "item"), counted(np.median(counts[counts > 0]), "user")
    size = Finding("size", OK, f"The median user has touched {items}, and the median item has {users}.")
    if np.mean(lengths > 1) < 0.2:
        advice = "Lists will be little better than what is popular. Export a longer log, or give --users and --items."
        size = Finding(
            "size", WARNING, f"Only {np.mean(lengths > 1):.0%} of the users have touched a second item.", advice
        )
    return Health.of([size, row_checks.dominance(np.bincount(log.user), "rows")], feature_checks.feature_table({}, {}))
