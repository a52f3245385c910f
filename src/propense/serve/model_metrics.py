"""The Prometheus metrics of the model that answers. They start from zero with each model that is loaded."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from propense.serve.reloader import ModelReloader
from propense.task.monitor import SCORE_BOUNDS


class ModelCollector(Collector):
    """Reads the current model's monitor whenever the metrics are requested."""

    def __init__(self, reloader: ModelReloader) -> None:
        self._reloader = reloader

    def collect(self) -> Iterator[Metric]:
        """Yield the histogram of scores and, if the model has columns of IDs, their unseen values."""
        counts = self._reloader.current.monitor.counts()
        bounds = [*map(floatToGoString, SCORE_BOUNDS), "+Inf"]
        buckets = list(zip(bounds, accumulate(counts.scores_by_bucket), strict=True))
        yield HistogramMetricFamily("propense_score", "Scores given.", buckets=buckets, sum_value=counts.score_sum)
        if not counts.unseen:
            return
        yield CounterMetricFamily("propense_checked_rows", "Rows searched for unseen values.", counts.checked_rows)
        rows = CounterMetricFamily("propense_unseen_rows", "Rows with a value unseen in training.", labels=["column"])
        share = GaugeMetricFamily("propense_unseen_share", "Their share since the model loaded.", labels=["column"])
        for column, n_unseen in counts.unseen.items():
            rows.add_metric([column], n_unseen)
            share.add_metric([column], n_unseen / max(counts.checked_rows, 1))
        yield rows
        yield share
