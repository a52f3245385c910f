"""Recall, NDCG and coverage of a model's lists, and of each source's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.core.sparse import CsrMatrix
from propense.match.catalog import Catalog
from propense.match.data.holdout import GroundTruth, hits
from propense.match.fusion import MIN_CANDIDATES, final_scores
from propense.match.pool import CandidatePool, map_batches
from propense.match.sources.inputs import Users
from propense.match.sources.popular import PopularSource
from propense.metrics.intervals import Estimate, bootstrap_metrics, format_estimate, percentile_interval
from propense.metrics.top_k import coverage, recalls_and_ndcgs
from propense.training.dense import DenseModel

_CUTOFFS = (1, 5, 10, 20, 50, 100)
_DEFAULT_K = 50
RERANKED = "reranked"
_MEASURES = ("recall", "ndcg")


@dataclass(frozen=True)
class MatchEvaluation:
    """How well lists foresaw the next items of users who had a history and went on to touch items new to them.

    Attributes:
        users: The number of such users.
        k: The length of a list.
        source: What the model lists: ``fused``, or one source.
        recall: The mean share of a user's next new items that their list held, with a 95% interval.
        ndcg: The mean normalised discounted cumulative gain, with a 95% interval.
        coverage: The share of the catalogue that is in anybody's list.
        gain: The recall less that of listing what is popular.
        table: These measures for every source at every K.
        keep_seen: Whether items that a user had touched before were listed and counted too.

    Example:
        >>> import propense
        >>> test = propense.train_match(propense.simulate_interactions(), model="popular").test
        >>> test.k, test.source
        (50, 'popular')
    """

    users: int
    k: int
    source: str
    recall: Estimate
    ndcg: Estimate
    coverage: float
    gain: Estimate
    table: pl.DataFrame
    keep_seen: bool

    @property
    def graded_items(self) -> str:
        """The words for the items that count."""
        return "next items, repeats included," if self.keep_seen else "next new items"

    def summary(self) -> str:
        """Return the figures in plain words."""
        lines = [
            f"Tested on the {self.graded_items} of {counted(self.users, 'user')}, with 95% intervals:",
            f"  {'':<12}{f'recall@{self.k}':<25}{f'NDCG@{self.k}':<25}coverage",
        ]
        for row in self.table.filter(k=self.k).iter_rows(named=True):
            recall = format_estimate(
                Estimate(value=row["recall"], low=row["recall_low"], high=row["recall_high"]), ".3f"
            )
            ndcg = format_estimate(Estimate(value=row["ndcg"], low=row["ndcg_low"], high=row["ndcg_high"]), ".3f")
            lines.append(f"  {row['source']:<12}{recall:<25}{ndcg:<25}{row['coverage']:.0%}")
        if not self.gain.is_clearly_above(0) and self.source != PopularSource.KIND:
            lines.append("It is no better, beyond noise, than listing what is popular.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, ready for JSON."""
        return asdict(self) | {"table": self.table.to_dicts()}


def evaluate_lists(
    catalog: Catalog,
    users: Users,
    truth: GroundTruth,
    *,
    source: str,
    ranker: DenseModel | None,
    k: int | None,
    keep_seen: bool,
    seed: int,
    executor: Executor,
    rerank: Callable[[CsrMatrix, int], CsrMatrix] | None = None,
) -> MatchEvaluation:
    """List items for the users of `truth`, by `source` and by each source alone, and measure the lists.

    By default `k` is 50. No default cutoff is more than half the catalogue. `rerank` takes the lists of `source`
    and `k`, and reorders the first `k` items of each. Its lists are measured as `RERANKED`.
    """
    cutoffs = [cutoff for cutoff in _CUTOFFS if cutoff <= max(catalog.allowed.sum() // 2, 1)]
    k = k or min(cutoffs[-1], _DEFAULT_K)
    cutoffs = sorted({*cutoffs, k})
    names = list(dict.fromkeys([source, *catalog.sources.names]))
    n_candidates = max(cutoffs[-1], MIN_CANDIDATES)

    def lists_of(rows: Ints) -> dict[str, CsrMatrix]:
        batch = users.take(truth.users[rows])
        sources = catalog.sources
        pool = own_pool = CandidatePool(catalog, batch, sources.names, n_candidates, keep_seen=keep_seen)
        if sources.scorers:
            own_pool = CandidatePool(catalog, batch, sources.retrievers, n_candidates, keep_seen=keep_seen)
        pools = dict.fromkeys(names, pool) | {source: own_pool}
        return {name: pools[name].best(final_scores(pools[name], name, ranker), cutoffs[-1]) for name in names}

    batches = list(map_batches(lists_of, len(truth.users), n_candidates, executor))
    lists = {name: CsrMatrix.vstack([batch[name] for batch in batches]) for name in names}
    if rerank:
        lists = {RERANKED: rerank(lists[source], k), **lists}
    by_user, coverages = _measure(lists, truth.relevant, catalog, cutoffs)
    by_user["gain"] = by_user[f"{source} {k} recall"] - by_user[f"{PopularSource.KIND} {k} recall"]
    means = _bootstrap_means(by_user, seed)
    return MatchEvaluation(
        users=len(truth.users),
        k=k,
        source=source,
        recall=means[f"{source} {k} recall"],
        ndcg=means[f"{source} {k} ndcg"],
        coverage=coverages[source, k],
        gain=means["gain"],
        table=_table(means, coverages),
        keep_seen=keep_seen,
    )


def _measure(
    lists: Mapping[str, CsrMatrix], relevant: CsrMatrix, catalog: Catalog, cutoffs: Sequence[int]
) -> tuple[dict[str, Floats], dict[tuple[str, int], float]]:
    """Return each user's measures under ``"SOURCE K MEASURE"``, and the coverage under ``(source, k)``."""
    by_user: dict[str, Floats] = {}
    coverages = {}
    n_relevant = np.diff(relevant.starts)
    for name, ranked in lists.items():
        user_rows = ranked.entry_rows
        positions = np.arange(len(user_rows)) - ranked.starts[user_rows]
        is_hit = hits(ranked, relevant)
        for k in cutoffs:
            recalls, ndcgs = recalls_and_ndcgs(user_rows[is_hit], positions[is_hit], n_relevant, k)
            by_user[f"{name} {k} recall"] = recalls
            by_user[f"{name} {k} ndcg"] = ndcgs
            coverages[name, k] = coverage(ranked.columns, positions, catalog.allowed, k)
    return by_user, coverages


def _bootstrap_means(by_user: Mapping[str, Floats], seed: int) -> dict[str, Any]:
    """Return the mean of each measure as an `Estimate`, whose interval comes from resampling the users."""
    values = np.array(list(by_user.values()))

    def weighted_means(weights: Floats) -> dict[str, float]:
        return dict(zip(by_user, np.einsum("mu,u->m", values, weights) / len(weights), strict=True))

    samples = bootstrap_metrics(weighted_means, values.shape[1], seed, Executor(1))
    return {name: percentile_interval(means) for name, means in samples.items()}


def _table(means: Mapping[str, Estimate], coverages: Mapping[tuple[str, int], float]) -> pl.DataFrame:
    rows = []
    for (name, k), share in coverages.items():
        row: dict[str, Any] = {"source": name, "k": k}
        for measure in _MEASURES:
            mean = means[f"{name} {k} {measure}"]
            row |= {measure: mean.value, f"{measure}_low": mean.low, f"{measure}_high": mean.high}
        rows.append(row | {"coverage": share})
    return pl.DataFrame(rows)
