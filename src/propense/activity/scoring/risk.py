"""The users of one scoring day: their chance of a lapse, what it puts at risk, and the order of a contact list."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.past import Past
from propense.activity.features.scales import Columns, to_matrix
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.visits import SnapshotRows
from propense.activity.forecaster import Observed
from propense.core.arrays import Floats
from propense.metrics.losses import probabilities


class DaySnapshots(NamedTuple):
    """One partition's users on one day."""

    rows: SnapshotRows
    columns: Columns
    observed: Observed
    usual_value: Floats

    @classmethod
    def of(
        cls, partition: PartitionSnapshots, day: int, lapse: LapseSpec, measures: Collection[str] = ()
    ) -> "DaySnapshots":
        """Take the snapshots, with the users' past in the lapse's measure and in any other `measures`."""
        days = np.array([day])
        rows = partition.rows_on(days)
        columns = partition.features(rows)
        observed = Observed(
            x=to_matrix(columns),
            scales={name: column.scale for name, column in columns.items()},
            days=days,
            pasts={measure: Past.of(partition, rows, measure) for measure in {lapse.measure, *measures}},
        )
        return cls(rows=rows, columns=columns, observed=observed, usual_value=lapse.usual_value(partition, rows))


def observed_together(parts: Sequence[Observed]) -> Observed:
    """Join what several partitions have observed on one day."""
    return Observed.concatenate(parts)._replace(days=parts[0].days)


def risk_columns(
    lapse: LapseSpec, return_log_odds: Floats, past: Past, usual_value: Floats, typical_gap: float | None
) -> pl.DataFrame:
    """Return ``lapse_probability``, ``status`` as a number, and ``at_risk``, from the log-odds of not lapsing."""
    lapse_probability = probabilities(-return_log_odds)
    return pl.DataFrame(
        {
            "lapse_probability": lapse_probability,
            "status": lapse.statuses(lapse_probability, past, typical_gap).astype(np.uint8),
            "at_risk": (usual_value * lapse_probability).round(4),
        }
    )


def most_at_risk_first(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by value at risk. Those who have none follow, the likeliest to return first."""
    at_risk = pl.col("at_risk")
    # One key sorts several times as fast as two.
    return table.sort(pl.when(at_risk > 0).then(-at_risk).otherwise(pl.col("lapse_probability")), "user")
