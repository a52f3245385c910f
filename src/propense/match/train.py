"""Training in three stages, so that no source is ever tested, or teaches the ranker, on interactions it has seen.

1. Sources are fitted without the last two slices of the log. Their candidates for the first slice train the ranker.
   Sources that add nothing there are dropped.
2. The others are refitted with that slice. The last slice tests them and the ranker, which then learns from it too.
3. Sources are refitted to every row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import combine, hash_uniform, stable_hash
from propense.core.progress import counted, note, step
from propense.health import features as feature_checks
from propense.health import rows as row_checks
from propense.health.findings import OK, WARNING, Finding, Health
from propense.io.side_table import SideTable
from propense.io.sources import Source
from propense.io.values.days import MILLISECONDS_PER_DAY
from propense.learners.dataset import Dataset
from propense.learners.params import Params
from propense.match import fusion
from propense.match.catalog import Catalog, Sources
from propense.match.data.attributes import LATEST, Attributes
from propense.match.data.histories import UserHistories
from propense.match.data.holdout import (
    EACH_USER,
    TIME,
    GroundTruth,
    ListTarget,
    default_split,
    hits,
    is_held_out,
    last_time,
    next_rows,
)
from propense.match.data.interactions import Interactions
from propense.match.fusion import FUSED, MIN_CANDIDATES
from propense.match.metrics import MatchEvaluation, evaluate_lists
from propense.match.pool import CandidatePool, map_batches
from propense.match.selection import useful_retrievers, useful_sources
from propense.match.sources.inputs import Users
from propense.match.sources.popular import PopularSource
from propense.match.sources.registry import SOURCES, attribute_readers
from propense.match.state import N_TIME_QUANTILES, MatchState, MatchTrainingInfo
from propense.training.config import LearnerConfig, check_parameters
from propense.training.dense import DENSE_LEARNERS, DenseFit, DenseModel

_RANKER_PREFIX = "ranker."

_STAGE_USERS = 4000
_MAX_STAGE_USERS = 10_000
_STAGE_ITEMS = 15_000
"""A stage lists candidates for a sample of the users, which bounds the time. It is larger where it takes more users to
have so many held-out items."""
_MIN_STAGE_USERS = 10
"""Fewer users neither train a ranker nor give a test."""
_VALID_SHARE = 0.2
# A ranker needs so many examples of each class.
_MIN_TRAIN_EXAMPLES = 100
_MIN_VALID_EXAMPLES = 10
_KEPT_NEGATIVES = 0.2
"""The ranker sees this share of the candidates that were not touched, and their weight makes up for the rest."""
_MIN_REPEAT_USER_SHARE = 0.2
"""With a smaller share of users who touched a second item, there is little to learn but popularity."""


def train(
    log: Interactions,
    users: Source,
    items: Source,
    source: str,
    split: str | None,
    target: ListTarget,
    learner: LearnerConfig,
    executor: Executor,
) -> MatchState:
    """Fit and test a match model.

    Args:
        log: The interactions.
        users: A table of user attributes, or None.
        items: A table of item attributes, or None. Its items join the catalogue.
        source: `FUSED`, or the name of the one source to fit.
        split: One of `holdout.SPLITS`, or None to choose by the log.
        target: What the lists are to foresee.
        learner: The ranker. Its parameters include those of the sources, as `split_parameters` reads them.
        executor: The threads to use.
    """
    source_params, ranker_config = split_parameters(source, learner)
    if len(np.unique(log.user)) < 2 or len(np.unique(log.item)) < 2:
        raise InputError(f"The log has {counted(len(log), 'interaction')}. It needs at least two users and two items.")
    if split == TIME and not log.columns.time:
        raise InputError("--split time needs a time column. Name it with --time.")
    if source != FUSED and not SOURCES[source].READS_ATTRIBUTES and not (users is None and items is None):
        readers = ", ".join(attribute_readers())
        note(f"Only {readers} and the ranker read attributes, so --model {source} does not use --users and --items.")
        users = items = None

    end = last_time(log)
    user_side, item_side = _read_sides(log, users, items, end)
    side_accounts = [side.attributes.account(side.table) for side in (user_side, item_side) if side.table]
    for account in side_accounts:
        account.log()
    if item_side.table and item_side.attributes.encoder:
        log = replace(log, items=pl.concat([log.items, item_side.table.keys]).unique(maintain_order=True))
    setup = _Setup(
        source=source,
        split=split or (EACH_USER if target.n_next else default_split(log)),
        target=target,
        source_params=source_params,
        ranker=ranker_config,
        seed=learner.seed,
        user_side=user_side,
        item_side=item_side,
        executor=executor,
    )

    second = _Stage.holding_out(setup, log)
    ranker, test, tables = _fit_ranker_and_test(second, setup)
    final = _Stage(setup, log, held_out=log.take(np.zeros(0, np.int64)))
    final.follow(second)
    n_users = int(np.count_nonzero(final.histories.lengths))
    return MatchState(
        columns=log.columns,
        items=tuple(log.items),
        item_rows=final.catalog.attributes.rows,
        item_attributes=item_side.attributes,
        user_attributes=user_side.attributes,
        time_quantiles=final.time_quantiles,
        source=source,
        sources=final.catalog.sources,
        ranker=ranker,
        training=MatchTrainingInfo(
            rows=len(log),
            users=n_users,
            last_time=end,
            split=setup.split,
            seed=setup.seed,
            test=test,
            target=target,
            repeat_share=final.histories.repeat_share,
        ),
        health=_check_health(log, final.histories),
        tables=tables,
        accounts=tuple(account.without_later_rows() for account in (log.account, *side_accounts)),
    )


def split_parameters(source: str, learner: LearnerConfig) -> tuple[dict[str, Params], LearnerConfig]:
    """Return the typed parameters of each source to fit, in order, and the ranker with only its own parameters.

    A bare name reaches the source in use that has it, and otherwise the ranker. ``ranker.NAME`` always reaches the
    ranker. A name that nothing in use has is an error.
    """
    names = list(SOURCES) if source == FUSED else [source, PopularSource.KIND]
    specs = [spec for name in names for spec in SOURCES[name].Params.specs().values()]
    for spec in specs:
        if spec.name in learner.parameters:
            spec.validate(learner.parameters[spec.name])
    source_params = {name: SOURCES[name].Params.of(learner.parameters) for name in names}

    source_settings = [spec.name for spec in specs]
    others: dict[str, Any] = {name: value for name, value in learner.parameters.items() if name not in source_settings}
    if learner.solver != "auto":
        others["solver"] = learner.solver
    if others and source != FUSED:
        known = f"They are: {', '.join(source_settings)}." if specs else "It has no parameters either."
        raise InputError(f"--set {next(iter(others))} is not a parameter of {source}, which has no ranker. {known}")
    return source_params, _ranker_config(learner, others, source_settings)


def _ranker_config(learner: LearnerConfig, settings: Mapping[str, Any], source_settings: list[str]) -> LearnerConfig:
    """Return `learner` with `settings` as its parameters. Where a name is given both ways, the prefixed one counts."""
    prefixed_last = sorted(settings, key=lambda name: name.startswith(_RANKER_PREFIX))
    parameters = {name.removeprefix(_RANKER_PREFIX): settings[name] for name in prefixed_last}
    solver = parameters.pop("solver", "auto")
    try:
        ranker = replace(learner, solver=solver, parameters=parameters)
        check_parameters([ranker], DENSE_LEARNERS)
    except InputError as error:
        raise InputError(f"{error} That is the ranker; the sources have {', '.join(source_settings)}.") from None
    return ranker


class _Side(NamedTuple):
    """A side table, if one was given, and its encoding."""

    table: SideTable | None
    attributes: Attributes


def _read_sides(log: Interactions, users: Source, items: Source, end: int | None) -> tuple[_Side, _Side]:
    """Read the tables of users and of items, up to where the log was cut or else to the end of its last day."""
    until = log.until or (end and (end // MILLISECONDS_PER_DAY + 1) * MILLISECONDS_PER_DAY - 1)
    user_table = Attributes().read(users, "user", log.columns, until)
    item_table = Attributes().read(items, "item", log.columns, until)
    return (
        _Side(table=user_table, attributes=Attributes.fit(user_table, "user", log.users)),
        _Side(table=item_table, attributes=Attributes.fit(item_table, "item", log.items)),
    )


@dataclass(frozen=True)
class _Setup:
    """What all stages share."""

    source: str
    split: str
    target: ListTarget
    source_params: Mapping[str, Params]
    ranker: LearnerConfig
    seed: int
    user_side: _Side
    item_side: _Side
    executor: Executor

    @property
    def tuned_sources(self) -> list[str]:
        """The sources whose parameters the user has changed, and which fusion therefore always has."""
        return [name for name, params in self.source_params.items() if params != type(params)()]


class _Examples(NamedTuple):
    """Candidates with their features and labels, for the ranker."""

    data: Dataset
    user_hashes: Floats
    """A uniform number for each example, which is the same for all of one user."""
    feature_names: list[str]
    found_by: dict[str, Bools]
    """For each source that retrieves, which of the hits it found."""

    def split(self) -> tuple[Dataset, Dataset]:
        """Return the examples of the users to train on, and of those kept for validation."""
        is_valid = self.user_hashes < _VALID_SHARE
        return self.data.take(np.flatnonzero(~is_valid)), self.data.take(np.flatnonzero(is_valid))


class _Stage:
    """Sources fitted to `log` when they are first needed, and the ground truth of what was `held_out` after it."""

    def __init__(self, setup: _Setup, log: Interactions, held_out: Interactions) -> None:
        self.log = log
        self._setup = setup
        self.time_quantiles = np.sort(log.times)[np.arange(N_TIME_QUANTILES) * (len(log) - 1) // (N_TIME_QUANTILES - 1)]
        # Dated attributes must not tell of the held-out time.
        self._hides_future = bool(log.columns.time and len(held_out))
        self._until = int(self.time_quantiles[-1]) if self._hides_future else LATEST
        self.histories = UserHistories.of(
            log.user, log.item, log.times, len(log.users), self.time_quantiles, log.strengths
        )
        self._user_hashes = hash_uniform(stable_hash(log.users), setup.seed)
        later = next_rows(held_out, setup.target.n_next)
        items_a_user = len(later) / max(len(np.unique(later.user)), 1)
        n_users = int(np.clip(_STAGE_ITEMS / max(items_a_user, 1), _STAGE_USERS, _MAX_STAGE_USERS))
        self.truth = GroundTruth.of(
            self.histories, later.user, later.item, self._user_hashes, n_users, keep_seen=setup.target.keep_seen
        )
        self._previous: Sources | None = None

    @classmethod
    def holding_out(cls, setup: _Setup, log: Interactions) -> "_Stage":
        """Return the stage that holds out the last slice of `log`."""
        is_late = is_held_out(log, setup.split, setup.seed, setup.target.n_next)
        return cls(setup, log.take(np.flatnonzero(~is_late)), held_out=log.take(np.flatnonzero(is_late)))

    def follow(self, earlier: "_Stage") -> None:
        """Take the sources of an earlier stage, if it has fitted any, and go on from them."""
        self._previous = earlier.catalog.sources if "catalog" in vars(earlier) else earlier._previous

    def keep_sources(self, names: Sequence[str], retrievers: Sequence[str]) -> None:
        """Drop the other sources, from this stage and from those that follow it."""
        self.catalog = Catalog(self.catalog.sources.only(names, retrievers), self.catalog.attributes)

    @cached_property
    def users(self) -> Users:
        """The users as they were before their held-out interactions."""
        until = np.full(len(self.histories), self._until)
        if self._setup.split == EACH_USER and self._hides_future:
            until[self.log.user] = self.log.times  # The last of a user's rows stands.
        table, attributes = self._setup.user_side
        return Users(histories=self.histories, attributes=attributes.encode(table, self.log.users, until))

    @cached_property
    def catalog(self) -> Catalog:
        """The items, with the sources fitted."""
        setup = self._setup
        step(f"Fitting the sources to {len(self.log):,} interactions")
        table, attributes = setup.item_side
        items = attributes.encode(table, self.log.items, self._until)
        sources = Sources.fit(
            {name: setup.source_params[name] for name in self._source_names()},
            self.users,
            items,
            at_last_interaction=setup.split == EACH_USER,
            seed=setup.seed,
            executor=setup.executor,
            previous=self._previous,
        )
        return Catalog(sources, items)

    def _source_names(self) -> Sequence[str]:
        setup = self._setup
        if self._previous:
            return self._previous.names
        return [
            name
            for name in setup.source_params
            if setup.source != FUSED
            or name in setup.tuned_sources
            or SOURCES[name].suits(self.users, keep_seen=setup.target.keep_seen)
        ]

    def examples(self) -> _Examples:
        """Return every candidate that its user went on to touch, and a sample of the others."""
        catalog = self.catalog  # Fitted here, before the threads start.
        batches = list(
            map_batches(
                lambda rows: self._examples_of(catalog, rows),
                len(self.truth.users),
                MIN_CANDIDATES,
                self._setup.executor,
            )
        )
        return _Examples(
            data=_concatenate([batch.data for batch in batches]),
            user_hashes=np.concatenate([batch.user_hashes for batch in batches]),
            feature_names=batches[0].feature_names,
            found_by={
                name: np.concatenate([batch.found_by[name] for batch in batches]) for name in batches[0].found_by
            },
        )

    def _examples_of(self, catalog: Catalog, rows: Ints) -> _Examples:
        batch = self.truth.users[rows]
        relevant = self.truth.relevant.take(rows)
        pool = CandidatePool(
            catalog,
            self.users.take(batch),
            catalog.sources.retrievers,
            MIN_CANDIDATES,
            keep_seen=self._setup.target.keep_seen,
        )
        features = fusion.ranker_features(pool)
        user = batch[pool.user_rows]
        is_hit = hits(pool.candidates, relevant)
        pair_hashes = combine(user, pool.candidates.columns.astype(np.int64)).view(np.uint64)
        keep = is_hit | (hash_uniform(pair_hashes, self._setup.seed) < _KEPT_NEGATIVES)
        # A user who touches hundreds of items counts once in the recall, and must not decide everything.
        n_relevant = np.diff(relevant.starts)[pool.user_rows]
        weights = np.where(is_hit, (4 / (3 + n_relevant)) ** 0.5, 1 / _KEPT_NEGATIVES)
        x = np.array([values[keep] for values in features.values()], np.float32)
        hit_rows, hit_items = pool.user_rows[is_hit], pool.candidates.columns[is_hit]
        return _Examples(
            data=Dataset(x, y=is_hit[keep].astype(np.float64), weights=weights[keep]),
            # The stage's users are those with the lowest hashes, so only the later digits are still uniform.
            user_hashes=self._user_hashes[user[keep]] * 1000 % 1,
            feature_names=list(features),
            found_by={
                name: (best[hit_rows] == hit_items[:, None]).any(axis=1) for name, best in pool.retrieved.items()
            },
        )


def _concatenate(datasets: Sequence[Dataset]) -> Dataset:
    return Dataset(
        np.concatenate([data.x for data in datasets], axis=-1),
        y=np.concatenate([data.y for data in datasets]),
        weights=np.concatenate([data.weights for data in datasets]),
    )


def _fit_ranker_and_test(
    second: _Stage, setup: _Setup
) -> tuple[DenseModel | None, MatchEvaluation | None, dict[str, pl.DataFrame]]:
    """Run the first two stages, and return the ranker, the test figures and the report's tables."""
    first_fit = None
    if setup.source == FUSED:
        first = _Stage.holding_out(setup, second.log)
        first_fit = _fit_ranker(first, setup)
        second.follow(first)
    ranker = first_fit.fit.model if first_fit else None
    if len(second.truth.users) < _MIN_STAGE_USERS:
        return ranker, None, {}

    catalog = second.catalog
    step("Grading on the latest interactions")
    test = evaluate_lists(
        catalog,
        second.users,
        second.truth,
        source=setup.source,
        ranker=ranker,
        k=None,
        keep_seen=setup.target.keep_seen,
        seed=setup.seed,
        executor=setup.executor,
    )
    if first_fit is None:
        return None, test, {}
    later = second.examples()
    ranker, _ = first_fit.fit.refit(_concatenate([first_fit.data, later.data]))
    return ranker, test, {"importance": fusion.importance(ranker, later.feature_names, later.data)}


class _RankerFit(NamedTuple):
    """The ranker of the first stage, and all that stage's examples."""

    fit: DenseFit
    data: Dataset


def _fit_ranker(stage: _Stage, setup: _Setup) -> _RankerFit | None:
    """Fit the ranker with some users kept for validation, or return None if the log is too small for that."""
    if len(stage.truth.users) < _MIN_STAGE_USERS:
        return None
    examples = stage.examples()
    if not _can_teach(examples):
        return None
    names = stage.catalog.sources.names
    # With attributes, that source serves the users and items without interactions, which validation does not have.
    needed = [stage.catalog.sources.cold_start.KIND] if setup.user_side.table or setup.item_side.table else []
    kept = [PopularSource.KIND, *needed, *setup.tuned_sources]
    useful = useful_sources(examples.data, examples.feature_names, names, kept, setup.executor)
    retrievers = useful_retrievers({name: examples.found_by[name] for name in useful}, needed)
    if len(retrievers) < len(names):
        stage.keep_sources(useful, retrievers)
        examples = stage.examples()
    return _RankerFit(fit=fusion.fit_ranker(setup.ranker, *examples.split(), setup.executor), data=examples.data)


def _can_teach(examples: _Examples) -> bool:
    train_data, valid_data = examples.split()
    return _rarer_class_size(train_data) >= _MIN_TRAIN_EXAMPLES and _rarer_class_size(valid_data) >= _MIN_VALID_EXAMPLES


def _rarer_class_size(data: Dataset) -> int:
    n_positives = int(data.y.sum())
    return min(n_positives, len(data) - n_positives)


def _check_health(log: Interactions, histories: UserHistories) -> Health:
    items_per_user = histories.lengths[histories.lengths > 0]
    repeat_share = np.mean(items_per_user > 1)
    if repeat_share < _MIN_REPEAT_USER_SHARE:
        advice = "Lists will be little better than what is popular. Export a longer log, or give --users and --items."
        size = Finding("size", WARNING, f"Only {repeat_share:.0%} of the users have touched a second item.", advice)
    else:
        users_per_item = np.bincount(histories.items)
        items = counted(np.median(items_per_user), "item")
        users = counted(np.median(users_per_item[users_per_item > 0]), "user")
        size = Finding("size", OK, f"The median user has touched {items}, and the median item has {users}.")
    return Health.of(
        [size, row_checks.check_dominance(np.bincount(log.user), "rows")], feature_checks.feature_table({}, {})
    )
