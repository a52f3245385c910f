"""A trained click model: score with it, evaluate it and save it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import polars as pl

from propense.clicks.data.later_tables import schema_for_table
from propense.clicks.migrations import migrated
from propense.clicks.options import ClickEvaluateOptions, ClickExplainOptions, ClickScoreOptions, ImpressionOptions
from propense.clicks.report import report_content
from propense.clicks.schema import ColumnSpec, Schema
from propense.clicks.scoring.evaluate import evaluate
from propense.clicks.scoring.live import ClickLive
from propense.clicks.scoring.reranker import ClickReranker
from propense.clicks.scoring.score import Scorer
from propense.clicks.state import ClickState
from propense.clicks.summary import ClickEvaluation, summarise
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, USERS
from propense.io.sources import Source, open_table
from propense.io.table import Table
from propense.io.values.parse_options import ParseOptions
from propense.report.content import Content
from propense.task.arguments import plain
from propense.task.executing import to_executor
from propense.task.explanation import Explanation
from propense.task.live import Live
from propense.task.model import Model
from propense.task.options import with_options
from propense.task.reasons import check_n_reasons
from propense.task.reranker import Reranker
from propense.task.shared_options import FormatOptions


class ClickModel(Model):
    """Gives each impression's chance of a click. Made by `propense.train_clicks` or `propense.load`.

    Example:
        >>> import propense
        >>> model = propense.train_clicks(propense.simulate_clicks(2000), model="lr")
        >>> model.test.auc.value > 0.5
        True
    """

    task = "clicks"
    state_class = ClickState
    fitted: ClickState

    def __repr__(self) -> str:
        return f"<ClickModel: {self.fitted.ensemble.describe()}>"

    @classmethod
    def from_stored(cls, state: ClickState, format_version: int) -> Self:
        """Return the model for the decoded state of a file, with what an older format lacks."""
        return cls(migrated(state, format_version))

    @property
    def test(self) -> ClickEvaluation | None:
        """The figures of the test rows, from before the model learned them. None if they were too few."""
        metrics = self.fitted.training.test
        return ClickEvaluation(**vars(metrics), label=self.fitted.schema.label) if metrics else None

    @with_options(ClickScoreOptions)
    def score(self, table: Source, options: ClickScoreOptions) -> pl.DataFrame:
        """Return the table's columns and then ``probability`` and any reasons, in the table's order.

        Args:
            table: Impressions: a path, glob or folder, or a Polars, pandas or Arrow table. They need no label.
            options: The fields of `ClickScoreOptions`, as keywords.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> propense.train_clicks(table, model="lr").score(table, at_position=1, reasons=1).columns[-2:]
            ['probability', 'reason_1']
        """
        return pl.concat(self.score_in_batches(table, **vars(options)), how="vertical_relaxed")

    @with_options(ClickScoreOptions)
    def score_in_batches(self, table: Source, options: ClickScoreOptions) -> Iterable[pl.DataFrame]:
        """Return the table of `score` in batches, for tables larger than memory and for `propense.write`.

        Args:
            table: Impressions: a path, glob or folder, or a Polars, pandas or Arrow table. They need no label.
            options: The fields of `ClickScoreOptions`, as keywords.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> propense.write(propense.train_clicks(table, model="lr").score_in_batches(table), "chances.parquet")
            2000
        """
        n_reasons = plain(options.reasons)
        check_n_reasons(n_reasons)
        executor = to_executor(options.threads, options.cluster)
        return self._scorer(table, options, executor).score(n_reasons, executor)

    @with_options(ClickExplainOptions)
    def explain(self, table: Source, id: str | int, options: ClickExplainOptions) -> Explanation:  # noqa: A002
        """Return what each column adds to the score of one row.

        Args:
            table: Impressions: a path, glob or folder, or a Polars, pandas or Arrow table.
            id: The row's number, from 1.
            options: The fields of `ClickExplainOptions`, as keywords.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> propense.train_clicks(table, model="lr").explain(table, 7).contributions.columns
            ['topic', 'reason', 'contribution']
        """
        row_number = int(id) if str(id).isdecimal() else 0  # The scorer refuses row 0, and says what it takes.
        return self._scorer(table, options, to_executor(options.threads)).explain(row_number)

    @with_options(ClickEvaluateOptions)
    def evaluate(self, table: Source, options: ClickEvaluateOptions) -> ClickEvaluation:
        """Evaluate the model on labelled rows. If they have times, only those after its training count.

        Args:
            table: Labelled impressions: a path, glob or folder, or a Polars, pandas or Arrow table.
            options: The fields of `ClickEvaluateOptions`, as keywords.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(3000)
            >>> propense.train_clicks(table[:2000], model="lr").evaluate(table[2000:]).rows
            1000
        """
        executor = to_executor(options.threads)
        opened, parsing = self._open(table, options, executor)
        schema = later_schema(self.fitted, opened, options)
        metrics = evaluate(replace(self.fitted, schema=schema), opened, side_tables(options), parsing, executor)
        return ClickEvaluation(**vars(metrics), label=schema.label)

    def without_state(self) -> Self:
        """Return the same model without its optimiser's state: smaller, and not to be resumed.

        Example:
            >>> import propense
            >>> model = propense.train_clicks(propense.simulate_clicks(2000), model="lr")
            >>> model.without_state().save("served.propense")
        """
        return type(self)(
            replace(self.fitted, ensemble=self.fitted.ensemble.without_state(), has_optimiser_state=False)
        )

    def as_reranker(self) -> Reranker:
        """Return what scores another model's candidates by their chance of a click."""
        return ClickReranker(self.fitted)

    def _summary(self) -> str:
        return summarise(self.fitted)

    def _report_content(self) -> Content:
        return report_content(self.fitted)

    def _live(self, users: Source, items: Source) -> Live:
        return ClickLive(self.fitted, users, items)

    def _scorer(self, table: Source, options: ClickExplainOptions, executor: Executor) -> Scorer:
        opened, parsing = self._open(table, options, executor)
        position = None if options.at_position is None else str(options.at_position)
        return Scorer(self.fitted, opened, side_tables(options), parsing, position)

    def _open(self, table: Source, options: ImpressionOptions, executor: Executor) -> tuple[Table, ParseOptions]:
        parsing = parse_options(options)
        return open_table(table, parsing.encoding or self.fitted.schema.parse_options.encoding, executor), parsing


def parse_options(options: ImpressionOptions) -> ParseOptions:
    """Return how the caller says that a table is written."""
    return ParseOptions().with_overrides(options.values_of(FormatOptions))


def weighting_spec(options: ClickEvaluateOptions) -> ColumnSpec:
    """Return what the caller says of a table's weights and late labels."""
    return ColumnSpec(
        weight=options.weight,
        impressions=options.impressions,
        negatives_kept=options.negatives_kept,
        label_delay=options.label_delay,
    )


def later_schema(state: ClickState, table: Table, options: ClickEvaluateOptions) -> Schema:
    """Return the schema under which a model reads the labelled rows of a later table."""
    rate = (state.training.clicks + 0.5) / (state.training.rows + 1)
    known = state.accounts[0].columns if state.accounts else ()
    return schema_for_table(state.schema, table, weighting_spec(options), options.decimal, rate=rate, known=known)


def side_tables(options: ImpressionOptions) -> dict[int, Source]:
    """Return the caller's tables of attributes, by side."""
    return {USERS: options.users, ITEMS: options.items}
