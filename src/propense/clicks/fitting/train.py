"""Chooses how to train a click model: in memory, in blocks, on a sample, in one pass, or on a cluster."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from propense.clicks.data.accounts import input_accounts, log_accounts, log_columns
from propense.clicks.data.reading import (
    ImpressionReader,
    Impressions,
    Overlap,
    peek,
    read_chunks,
    read_side_tables,
    retry_without_overlap,
)
from propense.clicks.data.sorted_rows import SortedRows, spill_buffer
from propense.clicks.fitting.batch import train_in_memory
from propense.clicks.fitting.blocks import can_train_in_blocks, train_in_blocks
from propense.clicks.fitting.distributed import (
    DistributedRows,
    can_train_distributed,
    distributed_learners,
    train_distributed,
)
from propense.clicks.fitting.infer_schema import (
    LabelledTable,
    check_and_group,
    enforce_health,
    retry_with_revisions,
    sample_impressions,
    with_table_totals,
)
from propense.clicks.fitting.stream import initial_state, train_online
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform, without_repeats
from propense.io.account import InputAccount
from propense.io.sources import Source
from propense.io.table import Table
from propense.io.values.parse_options import ParseOptions
from propense.training.config import LearnerConfig

_MAX_BATCH_ROWS = 150_000
"""Past so many rows, the online solver gives the blend of ``auto`` as low a loss as the batch solver, much sooner."""
_CLUSTER_SAMPLE_ROWS = 100_000
"""When a cluster learns from all rows, the client takes about so many for the health check and the profile."""
_FIRST_ROWS = "The first "
_SAMPLED_ROWS = "A sample of "
"""The words with which the health check says which rows it saw, if not all."""


@without_repeats()
def train(
    labelled: LabelledTable,
    config: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    executor: Executor,
    checkpoints: Path | None = None,
) -> ClickState:
    """Train a click model from nothing.

    Args:
        labelled: The table, from `infer_schema`.
        config: The learner and its parameters.
        keep_negatives: The share of the misses to learn from. The model's probabilities are corrected for it.
        max_rows: The most rows to learn from in memory. A longer table waits on disk or, failing that, is sampled.
        executor: This machine's threads, or a cluster.
        checkpoints: A folder that a cluster's workers reach, from which a lost job goes on.
    """

    def train_on(revised: LabelledTable) -> ClickState:
        if executor.is_cluster:
            state = _train_on_cluster(revised, config, keep_negatives, max_rows, checkpoints, executor)
        else:
            state = _train_locally(revised, config, keep_negatives, max_rows, executor)
        return with_table_totals(state, revised.reader)

    return retry_with_revisions(labelled, train_on, executor)


@without_repeats()
def resume(
    state: ClickState, table: Table, side_sources: Mapping[int, Source], parse_options: ParseOptions, executor: Executor
) -> ClickState:
    """Return a model that has gone on from `state` with the rows and IDs of `table`, under the same settings."""
    if not state.has_optimiser_state:
        raise InputError(
            "This model cannot be resumed: it is trees alone, or was exported without its optimiser's state. "
            "Resume from the file that training wrote, of --model lr, fm, mlr or gbdt-lr."
        )
    sides = read_side_tables(state.schema, side_sources)

    def resume_on(table: Table, overlap: Overlap | None) -> ClickState:
        reader = ImpressionReader(table, state.schema, sides, parse_options, overlap=overlap)
        head, batches = peek(read_chunks(table, reader.columns(labelled=True)), table)
        rows = reader.read_labelled(batches, executor)
        first_chunk = next(rows)
        labelled = LabelledTable(schema=state.schema, head=reader.with_time(head).frame, rows=rows, reader=reader)
        log_columns(reader)
        checked = enforce_health(labelled, first_chunk, state.learner.seed, _FIRST_ROWS)
        resumed = train_online(chain([first_chunk], rows), state, checked, executor)
        return with_table_totals(replace(resumed, accounts=_report_accounts(labelled)), reader)

    return retry_without_overlap(table, resume_on)


def _train_locally(
    labelled: LabelledTable, config: LearnerConfig, keep_negatives: float, max_rows: int, executor: Executor
) -> ClickState:
    if config.solver == "online":
        return _train_in_one_pass(labelled, config, keep_negatives, executor)
    run, is_whole_table = _read_ahead(labelled.rows, max_rows)
    in_blocks = can_train_in_blocks(config)
    if is_whole_table:
        rows = Impressions.concatenate(list(_drain(run)))
        accounts = _report_accounts(labelled)
        if not (in_blocks and config.model == "auto" and len(rows) > _MAX_BATCH_ROWS):
            rows, checked = check_and_group(labelled, rows, config.seed)
            state = train_in_memory(rows, labelled.schema, checked, config, keep_negatives, executor)
            return replace(state, accounts=accounts)
        run = [rows]
        del rows
    else:
        log_columns(labelled.reader, labelled.kinds)
    if not in_blocks:
        sample, n_rows, n_clicks = sample_impressions(chain(_drain(run), labelled.rows), max_rows, config.seed)
        return _train_on_sample(labelled, sample, n_rows, n_clicks, config, keep_negatives, executor)

    if not is_whole_table:
        inform(f"The table has more than {max_rows:,} rows (--max-rows), so they wait on disk.")
    with spill_buffer(on_disk=not is_whole_table) as store:
        rows_in_order = SortedRows(_runs(run, labelled.rows, max_rows), store, config.seed)
        accounts = _report_accounts(labelled)
        checked = enforce_health(
            labelled, rows_in_order.sample, config.seed, _scope(rows_in_order.sample, rows_in_order.n_rows)
        )
        state = train_in_blocks(rows_in_order, labelled.schema, checked, config, keep_negatives, max_rows, executor)
    return replace(state, accounts=accounts)


def _train_in_one_pass(
    labelled: LabelledTable, config: LearnerConfig, keep_negatives: float, executor: Executor
) -> ClickState:
    first_chunk = next(labelled.rows)
    log_columns(labelled.reader, labelled.kinds)
    checked = enforce_health(labelled, first_chunk, config.seed, _FIRST_ROWS)
    sampled_numbers = labelled.kinds.sampled_numbers() if labelled.kinds else {}
    start = initial_state(first_chunk, sampled_numbers, labelled.schema, checked, config, keep_negatives, executor)
    state = train_online(chain([first_chunk], labelled.rows), start, checked, executor)
    return replace(state, accounts=_report_accounts(labelled))


def _train_on_cluster(
    labelled: LabelledTable,
    config: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    checkpoints: Path | None,
    executor: Executor,
) -> ClickState:
    if config.solver == "online":
        raise InputError("The online solver takes one pass in order, on one machine. Leave out --cluster.")
    log_columns(labelled.reader, labelled.kinds)
    rows = DistributedRows(labelled.reader, executor, labelled.kinds)
    if can_train_distributed(config):
        sample = rows.sample(_CLUSTER_SAMPLE_ROWS, config.seed)
        accounts = _report_accounts(labelled)
        checked = enforce_health(labelled, sample, config.seed, _scope(sample, rows.n_rows))
        state = train_distributed(rows, labelled.reader, sample, checked, config, keep_negatives, checkpoints, executor)
        return replace(state, accounts=accounts)
    sample = rows.sample(max_rows, config.seed)
    inform(
        f"Only {' and '.join(distributed_learners())} learn on the cluster. The workers drew {len(sample):,} of the "
        f"{rows.n_rows:,} rows (--max-rows), and this machine learns from those."
    )
    return _train_on_sample(labelled, sample, rows.n_rows, rows.n_clicks, config, keep_negatives, executor)


def _train_on_sample(
    labelled: LabelledTable,
    sample: Impressions,
    n_rows: int,
    n_clicks: int,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """Train in memory on a `sample` of a table that has `n_clicks` in `n_rows`."""
    accounts = _report_accounts(labelled, {"beyond the sample that --max-rows allows": n_rows - len(sample)})
    sample, checked = check_and_group(labelled, sample, config.seed, _scope(sample, n_rows))
    state = train_in_memory(sample, labelled.schema, checked, config, keep_negatives, executor)
    return replace(state, training=replace(state.training, rows=n_rows, clicks=n_clicks), accounts=accounts)


def _scope(sample: Impressions, n_rows: int) -> str:
    return _SAMPLED_ROWS if len(sample) < n_rows else ""


def _report_accounts(labelled: LabelledTable, unused_rows: Mapping[str, int] | None = None) -> tuple[InputAccount, ...]:
    """Print and return the accounts of a table that has been read. Lines that were printed ahead are not repeated."""
    accounts = input_accounts(labelled.reader, labelled.kinds, unused_rows=unused_rows)
    log_accounts(accounts)
    return accounts


def _read_ahead(rows: Iterator[Impressions], max_rows: int) -> tuple[list[Impressions], bool]:
    """Read chunks until they hold more than `max_rows`, and return them and whether the table ended before that."""
    buffered = []
    n_rows = 0
    for chunk in rows:
        buffered.append(chunk)
        n_rows += len(chunk)
        if n_rows > max_rows:
            return buffered, False
    return buffered, True


def _runs(first: list[Impressions], rows: Iterator[Impressions], max_rows: int) -> Iterator[Impressions]:
    """Yield the `first` chunks as one, and then the other rows in runs of just over `max_rows`."""
    run = first
    while run:
        yield Impressions.concatenate(list(_drain(run)))
        run, _ = _read_ahead(rows, max_rows)


def _drain(buffered: list[Impressions]) -> Iterator[Impressions]:
    """Yield the chunks and take them off the list, so that each one's memory is freed once it has been used."""
    while buffered:
        yield buffered.pop(0)
