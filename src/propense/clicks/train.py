"""Training a click model: check the rows, then learn in memory or in one pass."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from propense.clicks.accounts import accounts_of, log_accounts, log_columns
from propense.clicks.batch import train_in_memory
from propense.clicks.distributed import DistributedRows, can_train_distributed, distributed_learners, train_distributed
from propense.clicks.health import CheckedRows, check_rows
from propense.clicks.infer_schema import LabelledTable, sample_of, with_revisions
from propense.clicks.reading import (
    CHUNK_ROWS,
    Impressions,
    Overlap,
    Reader,
    chunks,
    on_one_copy,
    peek,
    read_sides,
)
from propense.clicks.state import ClickState
from propense.clicks.stream import can_stream, train_online, untrained
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform, without_repeats
from propense.io.account import InputAccount
from propense.io.sources import Source
from propense.io.table import Table
from propense.io.values.parse_options import ParseOptions
from propense.training.config import LearnerConfig

_CHECKED_ROWS = 100_000


@without_repeats()
def train(
    opened: LabelledTable,
    learner: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    executor: Executor,
    checkpoints: Path | None = None,
) -> ClickState:
    """Up to `max_rows` are learned in memory. More are streamed, or sampled for learners that cannot stream."""

    def attempt(opened: LabelledTable) -> ClickState:
        if executor.is_cluster:
            model = _on_cluster(opened, learner, keep_negatives, max_rows, checkpoints, executor)
        else:
            model = _on_one_machine(opened, learner, keep_negatives, max_rows, executor)
        return replace(model, schema=opened.reader.final_schema())

    return with_revisions(opened, attempt, executor)


def _on_one_machine(
    opened: LabelledTable, learner: LearnerConfig, keep_negatives: float, max_rows: int, executor: Executor
) -> ClickState:
    schema, rows = opened.schema, opened.rows
    held, size = [], 0
    for chunk in rows:
        held.append(chunk)
        if (size := size + len(chunk)) > max_rows or learner.solver == "online":
            break
    else:
        whole, accounts = Impressions.join(list(_emptying(held))), _accounted(opened)
        model = train_in_memory(whole, schema, _checked(opened, whole, "", learner), learner, keep_negatives, executor)
        return replace(model, accounts=accounts)
    log_columns(opened.reader, opened.kinds)
    if learner.solver == "online" or (learner.solver == "auto" and can_stream(learner)):
        if learner.solver == "auto":
            inform(f"The table has more than {max_rows:,} rows (--max-rows), so it is learned in one pass.")
        checked = _checked(opened, held[0], "The first ", learner)
        sampled = opened.kinds.sampled_numbers() if opened.kinds else {}
        start = untrained(held[0], sampled, schema, checked, learner, keep_negatives, executor)
        model = train_online(chain(_emptying(held), rows), start, checked, executor)
        return replace(model, accounts=_accounted(opened))
    sample, seen, clicks = sample_of(chain(_emptying(held), rows), max_rows, learner.seed)
    return _from_sample(opened, sample, (seen, clicks), learner, keep_negatives, executor)


def _on_cluster(
    opened: LabelledTable,
    learner: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    checkpoints: Path | None,
    executor: Executor,
) -> ClickState:
    if learner.solver == "online":
        raise InputError("The online solver takes one pass in order, on one machine. Leave out --cluster.")
    log_columns(opened.reader, opened.kinds)
    held = DistributedRows(opened.reader, executor, opened.kinds)
    if can_train_distributed(learner):
        some, accounts = held.sample(_CHECKED_ROWS, learner.seed), _accounted(opened)
        checked = _checked(opened, some, "A sample of " * (len(some) < held.rows), learner)
        model = train_distributed(held, opened.reader, some, checked, learner, keep_negatives, checkpoints, executor)
        return replace(model, accounts=accounts)
    sample = held.sample(max_rows, learner.seed)
    inform(
        f"Only {' and '.join(distributed_learners())} learn on the cluster. The workers drew {len(sample):,} of the "
        f"{held.rows:,} rows (--max-rows), and this machine learns from those."
    )
    return _from_sample(opened, sample, (held.rows, held.clicks), learner, keep_negatives, executor)


def _from_sample(
    opened: LabelledTable,
    sample: Impressions,
    whole: tuple[int, int],
    learner: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    seen, clicks = whole
    accounts = _accounted(opened, {"beyond the sample that --max-rows allows": seen - len(sample)})
    checked = _checked(opened, sample, "A sample of " * (len(sample) < seen), learner)
    model = train_in_memory(sample, opened.schema, checked, learner, keep_negatives, executor)
    return replace(model, training=replace(model.training, rows=seen, clicks=clicks), accounts=accounts)


@without_repeats()
def resume(
    model: ClickState, table: Table, sides: Mapping[int, Source], notation: ParseOptions, executor: Executor
) -> ClickState:
    """Go on with new rows and new IDs, under the model's own columns and settings."""
    if not model.has_state:
        raise InputError(
            "This model cannot be resumed: it is trees alone, or was exported without its optimiser's state. "
            "Resume from the file that training wrote, of --model lr, fm, mlr or gbdt-lr."
        )
    side_tables = read_sides(model.schema, sides)

    def learn(table: Table, overlap: Overlap | None) -> ClickState:
        reader = Reader(table, model.schema, side_tables, notation, overlap=overlap)
        head, batches = peek(chunks(table, reader.columns(labelled=True)), table)
        first = next(rows := reader.labelled(batches, executor))
        opened = LabelledTable(model.schema, reader.with_time(head).frame, rows, reader)
        log_columns(reader)
        checked = _checked(opened, first, "The first ", model.learner)
        resumed = train_online(chain([first], rows), model, checked, executor)
        return replace(resumed, schema=reader.final_schema(), accounts=_accounted(opened))

    return on_one_copy(table, learn)


def _accounted(opened: LabelledTable, unused_rows: Mapping[str, int] | None = None) -> tuple[InputAccount, ...]:
    """Print and return the accounts of a table that has been read. Lines that were printed ahead are not repeated."""
    accounts = accounts_of(opened.reader, opened.kinds, unused_rows=unused_rows)
    log_accounts(accounts)
    return accounts


def _checked(opened: LabelledTable, rows: Impressions, scope: str, learner: LearnerConfig) -> CheckedRows:
    checked = check_rows(rows, scope, [opened.head], CHUNK_ROWS, opened.schema, learner.seed, opened.leaks)
    checked.health.enforce()
    return checked


def _emptying(chunks: list[Impressions]) -> Iterator[Impressions]:
    while chunks:
        yield chunks.pop(0)
