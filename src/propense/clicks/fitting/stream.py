"""Trains with the online solver, in one pass over a table of any size, from nothing or from an earlier model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from propense.clicks.data.holdout import Reservoir, is_test_row
from propense.clicks.data.reading import CHUNK_ROWS, Impressions
from propense.clicks.data.totals import written_out
from propense.clicks.fitting.batch import downsample_negatives
from propense.clicks.fitting.encoded import CLICK_LEARNERS, EncodingParams
from propense.clicks.fitting.health import CheckedRows
from propense.clicks.fitting.profile import ATTRIBUTED_ROWS, profile_model
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, ClickTrainingInfo, evaluate_clicks, feature_structure
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.encoding.counting import Counting
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.encoding.fields import Field
from propense.encoding.numbers import NumberScale
from propense.health.period import find_stray_times, latest_minute
from propense.io.values.days import NO_TIME
from propense.learners.dataset import Dataset
from propense.learners.mlr.learner import MLRParams
from propense.learners.params import Params
from propense.learners.platt import fit_shift
from propense.learners.protocol import FittedModel, OnlineLearner
from propense.learners.registry import LEARNERS, get_learner
from propense.metrics.evaluation import Metrics
from propense.training import insights, online
from propense.training.calibration import Calibration
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import blend

_MAX_HOLDOUT_ROWS = 50_000
"""The validation and test rows wait in memory, so their number is bounded."""
_MAX_INTERCEPT_ROWS = 200_000
"""The final intercept is fitted to all rows of a table of up to so many, and to the held-out rows of a longer one."""
_MIN_HOLDOUT_PER_LABEL = 10
"""With fewer rows of a label among the validation or the test rows, the model is neither calibrated nor tested."""
_MIN_ROWS_FOR_BOTH_LABELS = 1000
"""A resumed model accepts fewer rows than this even if they all have one label, as a few rows may by chance."""
_MAX_EXPECTED_OF_ABSENT_LABEL = 100
"""A chunk that lacks a label, of which it should have more rows than this, shows that the table is sorted."""


class OnlineTrainer:
    """The members of an ensemble and their encoder, as far as they have learned from a stream.

    Point-in-time counters count the rows too, but show them only in `finished_encoder`. So each row is encoded as it
    would have been served.

    Args:
        encoder: The encoder to start from.
        members: The models to start from.
        config: Their parameters and the seed.
        keep_negatives: The share of the misses to learn from.
        executor: Where to run.
        is_resumed: Whether the model has been trained before. In its first training, the members are changed in place,
            the vocabulary stays, and counters without times go on too.
        is_totals: Whether the rows are pieces of totals.
    """

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[FittedModel],
        config: LearnerConfig,
        keep_negatives: float,
        executor: Executor,
        *,
        is_resumed: bool,
        is_totals: bool,
    ) -> None:
        self._is_totals = is_totals
        self.is_resumed = is_resumed
        self.encoder = encoder
        self.members = list(members)
        self.context = FitContext(config, executor)
        self.n_rows_used = 0
        self._keep_negatives = keep_negatives
        self._rng = np.random.default_rng(config.seed)
        self._capacity = None if is_resumed else encoder.n_features
        """The number of features that the members have room for. None until a trained model's have been copied."""
        self._roles = online_roles(self.members, encoder, config, is_resumed=self.is_resumed)
        counters = encoder.counters
        self._counting = Counting.resuming(counters) if counters and (counters.period or not is_resumed) else None

    def finished_encoder(self) -> Encoder:
        """Return the encoder with the counters brought up to date."""
        return replace(self.encoder, counters=self._counting.finished()) if self._counting else self.encoder

    def encode(self, rows: Impressions, miss_weight: float = 1.0, *, dense: bool = False) -> Dataset:
        """Return the rows in the sparse form, and in the dense form too if `dense`."""
        inputs = self.encoder.encode(rows.raw, dense=dense, sparse=True)
        return Dataset(inputs.dense, inputs.sparse, y=rows.y, weights=rows.weights * np.where(rows.y, 1.0, miss_weight))

    def learn(self, selections: Iterable[tuple[Impressions, Ints]]) -> None:
        """Learn from chunks, each given with the indices of the rows to use."""
        # The updates run on another thread, so that reading goes on meanwhile.
        list(Executor(1).stream(lambda batch: self._update(*batch), self._shuffled_batches(selections)))

    def _shuffled_batches(self, selections: Iterable[tuple[Impressions, Ints]]) -> Iterator[tuple[Impressions, Ints]]:
        """Yield the rows that down-sampling keeps, at most `CHUNK_ROWS` at a time, each batch in a random order."""
        for chunk, indices in selections:
            kept = downsample_negatives(chunk, indices, self._keep_negatives, self.context.config.seed)
            for first in range(0, len(kept), CHUNK_ROWS):
                yield chunk, self._rng.permutation(kept[first : first + CHUNK_ROWS])

    def _update(self, chunk: Impressions, indices: Ints) -> None:
        batch = chunk.take(indices)
        if self._counting:
            self._count(self._counting, batch)
        if self.is_resumed:
            self.encoder = self.encoder.with_ids(batch.raw)
        if self.encoder.n_features != self._capacity:
            self._capacity = self.encoder.n_features
            self._roles = online_roles(self.members, self.encoder, self.context.config, is_resumed=self.is_resumed)
            self.members = online.reopened(self.members, self._capacity)
        if any(roles is not None for roles in self._roles):
            dataset = self.encode(batch)
            if self._is_totals:
                dataset = written_out(dataset, self.context.config.seed)
            self.members = online.partial_fit(self.context, self.members, self._roles, dataset)
        self.n_rows_used += len(batch)

    def _count(self, counting: Counting, batch: Impressions) -> None:
        counters = self.encoder.counters
        assert counters
        minute = None
        if counters.minute is not None:
            if self.is_resumed:  # Rows from the time that has been counted would count twice.
                batch = batch.take(np.flatnonzero(batch.minutes >= counters.minute))
            minute = max(find_stray_times(batch.minutes).latest, counters.minute)
        occurrences = self.encoder.occurrences(batch.raw)
        counting.add(counting.numbered(occurrences, self.encoder.cross_columns), batch.y, batch.weights, minute)


def online_roles(
    members: Sequence[FittedModel], encoder: Encoder, config: LearnerConfig, *, is_resumed: bool
) -> list[Ints | None]:
    """Return the features' roles in each member, or None for one that cannot learn online."""
    structure = feature_structure(encoder, config)
    params = MLRParams.of(config.parameters)
    if params.pretrain and is_resumed:  # The structure prior held only for pre-training.
        structure = replace(structure, gates=None)
    if params.is_shared(has_prior=bool(params.structure)):
        structure = replace(structure, cascade=np.ones(encoder.n_features, bool))
    return online.feature_roles(members, structure)


class _StreamStatistics:
    """What is noted of a stream's chunks as they pass, for a model that was trained up to `trained_until`."""

    def __init__(self, trained_until: int) -> None:
        self._trained_until = trained_until
        self._sizes: list[int] = []
        self._clicks: list[int] = []
        self.n_rows = 0
        self.n_clicks = 0
        self.weighted_rows = self.weighted_clicks = 0.0
        self.n_old_rows = 0
        """The rows that lie before `trained_until`."""
        self.last_minute = trained_until
        self.first_chunks: list[Impressions] = []
        """The chunks that end within `_MAX_INTERCEPT_ROWS`."""

    def add(self, chunk: Impressions) -> None:
        """Count the next chunk."""
        n_clicks = int(chunk.y.sum())
        self._sizes.append(len(chunk))
        self._clicks.append(n_clicks)
        self.n_rows += len(chunk)
        self.n_clicks += n_clicks
        self.weighted_rows += chunk.n_impressions
        self.weighted_clicks += chunk.n_clicks
        self.n_old_rows += int(np.sum(chunk.minutes < self._trained_until))
        self.last_minute = max(latest_minute(chunk.minutes), self.last_minute)
        if self.n_rows <= _MAX_INTERCEPT_ROWS:
            self.first_chunks.append(chunk)

    def check_labels(self, *, is_resumed: bool) -> None:
        """Refuse a table with one label, or sorted by its label, since one pass remembers its last rows best."""
        rate = self.n_clicks / self.n_rows
        if rate in (0, 1) and not (is_resumed and self.n_rows < _MIN_ROWS_FOR_BOTH_LABELS):
            raise InputError(
                f"All {counted(self.n_rows, 'row')} have the same label. Training needs rows of both labels."
            )
        sizes = np.array(self._sizes)
        clicks = np.array(self._clicks)
        lacks_clicks = (clicks == 0) & (sizes * rate > _MAX_EXPECTED_OF_ABSENT_LABEL)
        lacks_misses = (clicks == sizes) & (sizes * (1 - rate) > _MAX_EXPECTED_OF_ABSENT_LABEL)
        if (lacks_clicks | lacks_misses).any():
            raise InputError(
                "The table seems sorted by its label, and one pass over that gives a false model. "
                "Sort it by time or shuffle it, or use --set solver=lbfgs, which learns from a sample in memory."
            )


def _online_learners(config: LearnerConfig) -> dict[str, OnlineLearner]:
    """Return the learners to stream, by name, or none if one of them cannot stream."""
    chosen = {name: get_learner(name) for name in CLICK_LEARNERS.learner_names(replace(config, solver="online"))}
    streaming = {name: learner for name, learner in chosen.items() if isinstance(learner, OnlineLearner)}
    return streaming if len(streaming) == len(chosen) else {}


def _can_stream(config: LearnerConfig) -> bool:
    """Return whether the online solver can train it, and would leave no parameter that is set without effect."""
    learners = _online_learners(config)
    if not learners or config.tune or EncodingParams.of(config.parameters).cascade:
        return False
    readers: list[type[Params]] = [EncodingParams, *(learner.Params for learner in learners.values())]
    readable = {name for params in readers for name, spec in params.specs().items() if spec.solver != "lbfgs"}
    # Naming user features sets `structure` for any learner.
    return all(name in readable or name == "structure" or not value for name, value in config.parameters.items())


def initial_state(
    first_chunk: Impressions,
    sampled_numbers: Mapping[Field, Floats],
    schema: Schema,
    checked: CheckedRows,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """Return a model that hashes its IDs and has learned nothing.

    Numbers are scaled as in `first_chunk`. A column that is empty or constant there is scaled by `sampled_numbers`.
    """
    if not _can_stream(config):
        *others, last = (name for name, learner in LEARNERS.items() if isinstance(learner, OnlineLearner))
        raise InputError(
            f"The online solver trains {', '.join(others)} and {last}, with no --tune and no feedback for a cascade."
        )
    learners = _online_learners(config)
    default_bits = min(learner.HASH_BITS for learner in learners.values())
    hash_bits = EncodingParams.of(config.parameters).hash_bits or default_bits
    encoder = Encoder.hashing(schema.fields, first_chunk.raw, hash_bits)
    number_fields = [field for field in schema.fields if field.kind == "number"]
    scales = tuple(
        NumberScale.fit(sampled_numbers[field]) if len(scale.edges) <= 1 and field in sampled_numbers else scale
        for field, scale in zip(number_fields, encoder.scales, strict=True)
    )
    encoder = replace(encoder, scales=scales)
    context = FitContext(config, executor, structure=feature_structure(encoder, config))
    members = tuple(
        learner.untrained(encoder.n_features, context.params(name), context.runtime)
        for name, learner in learners.items()
    )
    ensemble = CalibratedEnsemble(
        members=members,
        shares=(1 / len(members),) * len(members),
        calibration=Calibration().shifted(float(np.log(keep_negatives))),
    )
    training = ClickTrainingInfo(
        rows=0, clicks=0, rows_used=0, last_minute=None, split="row", is_streamed=True, collapsed_regions=0, test=None
    )
    return ClickState(
        schema=schema,
        learner=config,
        keep_negatives=keep_negatives,
        encoder=encoder,
        ensemble=ensemble,
        has_optimiser_state=True,
        mean_attributions=(),
        training=training,
        health=checked.health,
        tables={},
    )


def train_online(
    chunks: Iterator[Impressions], start: ClickState, checked: CheckedRows, executor: Executor
) -> ClickState:
    """Return the model that `start` becomes in one pass over `chunks`. If `start` has been trained, it stays as it is.

    Some rows are held out for validation and test, and are learned last.
    """
    first_chunk = next(chunks)
    by_time = bool((first_chunk.minutes != NO_TIME).any())
    trainer = OnlineTrainer(
        start.encoder,
        start.ensemble.members,
        start.learner,
        start.keep_negatives,
        executor,
        is_resumed=start.training.rows > 0,
        is_totals=start.schema.weighting.is_totals,
    )
    statistics = _StreamStatistics(trained_until=start.training.last_minute or NO_TIME)
    holdout, ranks = _learn_all_but_holdout(trainer, chain([first_chunk], chunks), statistics, by_time=by_time)
    valid, test = _split_holdout(holdout, ranks, trained_until=start.training.last_minute or NO_TIME)
    ensemble, metrics, tables = _blend_and_evaluate(trainer, start, valid, test, statistics)

    step("Learning from the held-out rows")
    trainer.learn([(holdout, np.argsort(-ranks, kind="stable"))])
    ensemble = replace(ensemble, members=tuple(trainer.members))
    if metrics:  # The intercept corrected an error that the learners have now seen, and would count it twice.
        rows = Impressions.concatenate(statistics.first_chunks) if statistics.n_rows <= _MAX_INTERCEPT_ROWS else holdout
        log_odds = ensemble.decision_function(trainer.encode(rows, dense=ensemble.reads_dense), executor)
        ensemble = ensemble.shifted(fit_shift(rows.y, log_odds, rows.weights))

    random_split = "group" if start.schema.group else "row"
    training = ClickTrainingInfo(
        rows=statistics.n_rows,
        clicks=statistics.n_clicks,
        rows_used=trainer.n_rows_used,
        last_minute=None if statistics.last_minute == NO_TIME else statistics.last_minute,
        split="time" if by_time else random_split,
        is_streamed=True,
        collapsed_regions=0,
        test=metrics,
    )
    sample = first_chunk.take(np.arange(0, len(first_chunk), len(first_chunk) // ATTRIBUTED_ROWS + 1))
    dataset = trainer.encode(sample, dense=ensemble.reads_dense)
    feature_names = FeatureNames(trainer.encoder)
    mean_attributions, profile_tables = profile_model(
        ensemble, feature_names, dataset, sample.raw, checked.head, executor
    )
    return replace(
        start,
        encoder=trainer.finished_encoder(),
        ensemble=ensemble,
        mean_attributions=mean_attributions,
        training=training,
        health=checked.health,
        tables=tables | profile_tables | {"rules": checked.rules()},
    )


def _learn_all_but_holdout(
    trainer: OnlineTrainer, chunks: Iterable[Impressions], statistics: _StreamStatistics, *, by_time: bool
) -> tuple[Impressions, Floats]:
    """Take the pass over `chunks`, add them to `statistics`, and return the rows that were held out and their ranks."""
    reservoir = Reservoir(_MAX_HOLDOUT_ROWS, trainer.context.config.seed, by_time=by_time)

    def training_rows() -> Iterator[tuple[Impressions, Ints]]:
        for chunk in chunks:
            statistics.add(chunk)
            yield from reservoir.add(chunk)

    trainer.learn(training_rows())
    statistics.check_labels(is_resumed=trainer.is_resumed)
    if statistics.n_old_rows:
        note(
            f"{counted(statistics.n_old_rows, 'row')} lie in the time that the model was trained on. "
            "They are learned but not tested on. If it has seen them, they now count twice."
        )
    released, holdout, ranks = reservoir.close()
    trainer.learn([released])
    return holdout, ranks


def _split_holdout(holdout: Impressions, ranks: Floats, trained_until: int) -> tuple[Impressions, Impressions]:
    """Return the validation and the test rows, without those that a resumed model may have seen."""
    is_test = is_test_row(holdout, ranks)
    is_new = (holdout.minutes >= trained_until) | (holdout.minutes == NO_TIME)
    return holdout.take(np.flatnonzero(is_new & ~is_test)), holdout.take(np.flatnonzero(is_new & is_test))


def _blend_and_evaluate(
    trainer: OnlineTrainer, start: ClickState, valid: Impressions, test: Impressions, statistics: _StreamStatistics
) -> tuple[CalibratedEnsemble, Metrics | None, insights.Tables]:
    """Blend and calibrate on `valid`, and evaluate on `test`. With too few rows, the earlier ensemble is returned."""
    executor = trainer.context.executor
    if min(min(rows.y.sum(), len(rows) - rows.y.sum()) for rows in (valid, test)) < _MIN_HOLDOUT_PER_LABEL:
        return start.ensemble, None, {}
    step("Grading on the test rows")
    dense = start.ensemble.reads_dense
    blended, kept = blend(trainer.context, trainer.members, trainer.encode(valid, start.keep_negatives, dense=dense))
    blended = blended.shifted(float(np.log(start.keep_negatives)))
    log_odds = blended.decision_function(trainer.encode(test, dense=dense), executor)
    metrics = evaluate_clicks(
        test.y,
        log_odds,
        weights=test.weights,
        groups=test.groups,
        users=test.user_hashes(start.schema),
        training_clicks=statistics.weighted_clicks,
        training_rows=statistics.weighted_rows,
        seed=start.learner.seed,
        executor=executor,
    )
    # Every member stays, since one that does not help today may tomorrow.
    kept_shares = dict(zip(kept, blended.shares, strict=True))
    ensemble = CalibratedEnsemble(
        members=tuple(trainer.members),
        shares=tuple(kept_shares.get(index, 0.0) for index in range(len(trainer.members))),
        calibration=blended.calibration,
    )
    return ensemble, metrics, insights.evaluation_tables(test.y, log_odds, test.weights)
