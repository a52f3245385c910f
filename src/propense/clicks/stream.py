"""Training in one pass over a table of any size, from nothing or from an earlier model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from propense.clicks.batch import kept_rows
from propense.clicks.encoded import CLICK_LEARNERS, EncodingParams
from propense.clicks.health import CheckedRows
from propense.clicks.holdout import HELD_SHARE, TEST_SHARE, Reservoir
from propense.clicks.profile import profile_model
from propense.clicks.reading import CHUNK_ROWS, Impressions
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, ClickTrainingInfo, evaluate_clicks, structure_of
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.encoding.fields import Field
from propense.encoding.numbers import NumberScale
from propense.health.period import latest_minute
from propense.io.values.days import NO_TIME
from propense.learners.dataset import Dataset
from propense.learners.mlr.learner import MLRParams
from propense.learners.params import Params
from propense.learners.platt import fit_shift
from propense.learners.protocol import OnlineLearner
from propense.learners.registry import LEARNERS, get_learner
from propense.metrics.evaluation import Metrics
from propense.training import insights, online
from propense.training.calibration import Calibration
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import blend

_HELD_ROWS, _PORTRAYED_ROWS = 50_000, 2000
_LEVELLED_ROWS = 200_000
"""Up to so many rows, all of them set the level. Beyond that, the held-out ones do."""
_FEWEST_HELD_OF_A_LABEL = 10


class _Stream:
    """The learners and their encoder, as far as they have got."""

    def __init__(self, model: ClickState, executor: Executor, *, is_resumed: bool) -> None:
        self.model, self.encoder, self.members = model, model.encoder, list(model.ensemble.members)
        self.context, self.rows_used = FitContext(model.learner, executor), 0
        self._is_resumed, self._rng = is_resumed, np.random.default_rng(model.learner.seed)
        self._room = -1 if is_resumed else model.encoder.n_features
        self._roles = self._all_roles()

    def _all_roles(self) -> list[Ints | None]:
        structure = structure_of(self.encoder, self.model.learner)
        params = MLRParams.of(self.model.learner.parameters)
        if params.pretrain and self._is_resumed:
            structure = replace(structure, gates=None)
        if params.is_shared(has_prior=bool(params.structure)):
            structure = replace(structure, cascade=np.ones(self.encoder.n_features, bool))
        return online.feature_roles(self.members, structure)

    def sample(self, rows: Impressions, miss_weight: float = 1.0, *, dense: bool = False) -> Dataset:
        inputs = self.encoder.encode(rows.raw, dense=dense, sparse=True)
        return Dataset(inputs.dense, inputs.sparse, y=rows.y, weights=np.where(rows.y, 1.0, miss_weight))

    def shuffled(self, passed: Iterable[tuple[Impressions, Ints]]) -> Iterator[tuple[Impressions, Ints]]:
        """The rows that down-sampling keeps, a chunk at a time, each in a random order."""
        for rows, at in passed:
            kept = kept_rows(rows, at, self.model.keep_negatives, self.model.learner.seed)
            for first in range(0, len(kept), CHUNK_ROWS):
                yield rows, self._rng.permutation(kept[first : first + CHUNK_ROWS])

    def learn(self, rows: Impressions, at: Ints) -> None:
        own = rows.take(at)
        self.encoder = self.encoder.with_ids(own.raw)
        if self.encoder.n_features != self._room:
            self._room = self.encoder.n_features
            self.members, self._roles = online.reopened(self.members, self._room), self._all_roles()
        self.members = online.partial_fit(self.context, self.members, self._roles, self.sample(own))
        self.rows_used += len(own)

    def learn_all(self, passed: Iterable[tuple[Impressions, Ints]]) -> None:
        # On a thread of its own, so that reading goes on meanwhile.
        list(Executor(1).stream(lambda pair: self.learn(*pair), self.shuffled(passed)))


def _online_learners(learner: LearnerConfig) -> dict[str, OnlineLearner]:
    """Return the learners to stream, by name, or none if one of them cannot stream."""
    chosen = {name: get_learner(name) for name in CLICK_LEARNERS.learner_names(replace(learner, solver="online"))}
    able = {name: candidate for name, candidate in chosen.items() if isinstance(candidate, OnlineLearner)}
    return able if len(able) == len(chosen) else {}


def can_stream(learner: LearnerConfig) -> bool:
    """Return whether the online solver can train it, and would leave no parameter that is set without effect."""
    learners = _online_learners(learner)
    if not learners or learner.tune or EncodingParams.of(learner.parameters).cascade:
        return False
    readers: list[type[Params]] = [EncodingParams, *(member.Params for member in learners.values())]
    readable = {name for params in readers for name, spec in params.specs().items() if spec.solver != "lbfgs"}
    # Naming user features sets `structure` for any learner.
    return all(name in readable or name == "structure" or not value for name, value in learner.parameters.items())


def untrained(
    first: Impressions,
    sampled: Mapping[Field, Floats],
    schema: Schema,
    study: CheckedRows,
    learner: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """A model that hashes its IDs and has seen nothing.

    `first` sets the scales of numbers. A column that is empty or constant there is scaled by its `sampled` values.
    """
    if not can_stream(learner):
        *others, last = (name for name, candidate in LEARNERS.items() if isinstance(candidate, OnlineLearner))
        raise InputError(
            f"The online solver trains {', '.join(others)} and {last}, with no --tune and no feedback for a cascade."
        )
    learners = _online_learners(learner)
    hash_bits = EncodingParams.of(learner.parameters).hash_bits or min(member.HASH_BITS for member in learners.values())
    encoder = Encoder.hashing(schema.fields, first.raw, hash_bits)
    numbers = [field for field in schema.fields if field.kind == "number"]
    scales = tuple(
        NumberScale.fit(sampled[field]) if len(scale.edges) <= 1 and field in sampled else scale
        for field, scale in zip(numbers, encoder.scales, strict=True)
    )
    encoder = replace(encoder, scales=scales)
    context = FitContext(learner, executor, structure_of(encoder, learner))
    members = tuple(
        member.untrained(encoder.n_features, context.params(name), context.runtime) for name, member in learners.items()
    )
    predictor = CalibratedEnsemble(
        members, (1 / len(members),) * len(members), Calibration().shifted(float(np.log(keep_negatives)))
    )
    training = ClickTrainingInfo(0, 0, 0, None, "row", True, 0, None)
    return ClickState(schema, learner, keep_negatives, encoder, predictor, True, (), training, study.health, {})


def train_online(
    chunks: Iterator[Impressions], model: ClickState, study: CheckedRows, executor: Executor
) -> ClickState:
    """Go on from `model`, which stays as it is if it has been trained. Held-out rows are learned last."""
    first = next(chunks)
    by_time = bool((first.minutes != NO_TIME).any())
    stream = _Stream(model, executor, is_resumed=model.training.rows > 0)
    reservoir, tallies = Reservoir(_HELD_ROWS, model.learner.seed, by_time=by_time), []
    repeats: list[int] = []
    whole: list[Impressions] = []

    def passed() -> Iterator[tuple[Impressions, Ints]]:
        for chunk in chain([first], chunks):
            tallies.append((len(chunk), int(chunk.y.sum()), latest_minute(chunk.minutes)))
            repeats.append(int(np.sum(chunk.minutes < (model.training.last_minute or NO_TIME))))
            whole.extend([chunk] * (reservoir.seen + len(chunk) <= _LEVELLED_ROWS))
            yield from reservoir.offer(chunk)

    stream.learn_all(passed())
    _check_labels(np.array(tallies), is_resumed=model.training.rows > 0)
    rows, clicks, _ = np.sum(tallies, axis=0).tolist()
    if sum(repeats):
        note(
            f"{counted(sum(repeats), 'row')} lie in the time that the model was trained on. "
            "They are learned but not tested on. If it has seen them, they now count twice."
        )
    rest, held, rank = reservoir.close()
    stream.learn_all([rest])
    is_test = rank <= np.quantile(rank, TEST_SHARE / HELD_SHARE, method="lower") if len(held) else np.zeros(0, bool)
    is_new = (held.minutes >= (model.training.last_minute or NO_TIME)) | (held.minutes == NO_TIME)
    valid, test = (held.take(np.flatnonzero(is_new & own)) for own in (~is_test, is_test))
    predictor, grades, tables = _judge(stream, valid, test, clicks, rows)

    step("Learning from the held-out rows")
    stream.learn_all([(held, np.argsort(-rank, kind="stable"))])
    predictor = replace(predictor, members=tuple(stream.members))
    if grades:  # The intercept corrected an error that the learners have now seen, and would count it twice.
        level = Impressions.join(whole) if rows <= _LEVELLED_ROWS else held
        z = predictor.decision_function(stream.sample(level, dense=predictor.reads_dense), executor)
        predictor = predictor.shifted(fit_shift(level.y, z, np.ones(len(level))))
    last = max(*(tally[2] for tally in tallies), model.training.last_minute or NO_TIME)
    how = "time" if by_time else "group" if model.schema.group else "row"
    training = ClickTrainingInfo(
        rows, clicks, stream.rows_used, None if last == NO_TIME else last, how, True, 0, grades
    )
    some = first.take(np.arange(0, len(first), len(first) // _PORTRAYED_ROWS + 1))
    sample = stream.sample(some, dense=predictor.reads_dense)
    usual_parts, more = profile_model(predictor, FeatureNames(stream.encoder), sample, some.raw, executor)
    return replace(
        model, encoder=stream.encoder, ensemble=predictor, mean_attributions=usual_parts, training=training,
        health=study.health, tables=tables | more | {"rules": study.rules()},
    )  # fmt: skip


def _judge(
    stream: _Stream, valid: Impressions, test: Impressions, clicks: int, rows: int
) -> tuple[CalibratedEnsemble, Metrics | None, insights.Tables]:
    """Blend, calibrate and grade. With too few held-out rows, the earlier blend and calibration stand."""
    model, executor = stream.model, stream.context.executor
    if min(min(part.y.sum(), len(part) - part.y.sum()) for part in (valid, test)) < _FEWEST_HELD_OF_A_LABEL:
        return model.ensemble, None, {}
    step("Grading on the test rows")
    dense = model.ensemble.reads_dense
    blended, kept = blend(stream.context, stream.members, stream.sample(valid, model.keep_negatives, dense=dense))
    blended = blended.shifted(float(np.log(model.keep_negatives)))
    z = blended.decision_function(stream.sample(test, dense=dense), executor)
    # Every member stays, since one that does not help today may tomorrow.
    shares = tuple(dict(zip(kept, blended.shares, strict=True)).get(at, 0.0) for at in range(len(stream.members)))
    grades = evaluate_clicks(
        test.y, z, test.groups, test.users(model.schema), clicks, rows, model.learner.seed, executor
    )
    return (
        CalibratedEnsemble(tuple(stream.members), shares, blended.calibration),
        grades,
        insights.evaluation_tables(test.y, z),
    )


def _check_labels(tallies: Ints, *, is_resumed: bool) -> None:
    """One pass remembers its last rows best, so a table sorted by its label would give a false model."""
    rows, clicks = tallies[:, 0], tallies[:, 1]
    rate = clicks.sum() / rows.sum()
    if rate in (0, 1) and not (is_resumed and rows.sum() < 1000):
        raise InputError(
            f"All {counted(rows.sum(), 'row')} have the same label. Training needs both clicks and misses."
        )
    if (((clicks == 0) & (rows * rate > 100)) | ((clicks == rows) & (rows * (1 - rate) > 100))).any():
        raise InputError(
            "The table seems sorted by its label, and one pass over that gives a false model. "
            "Sort it by time or shuffle it, or use --set solver=lbfgs, which learns from a sample in memory."
        )
