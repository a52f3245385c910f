"""Recall, NDCG and coverage of a model's lists, and of each source's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor, one_blas_thread
from propense.core.progress import counted
from propense.core.sparse import CsrMatrix
from propense.match.catalog import POPULAR, Catalog, Users
from propense.match.fusion import CANDIDATES, fused
from propense.match.holdout import GroundTruth, hits
from propense.match.pool import MOST_USERS, CandidatePool
from propense.metrics.intervals import Estimate, estimate, resampled, shown
from propense.metrics.lists import coverage, recalls_and_ndcgs
from propense.training.dense import DenseModel

Result = TypeVar("Result")
FUSED = "fused"
_LENGTHS = (1, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class MatchEvaluation:
    """Means over the users who had a past, and went on to touch items that were new to them."""

    users: int
    k: int
    source: str
    """What the model lists: ``fused``, or one source."""
    recall: Estimate
    ndcg: Estimate
    coverage: float
    gain: Estimate
    """Its recall less that of what is popular."""
    table: pl.DataFrame
    """Every source at every K."""

    def summary(self) -> str:
        """The figures in plain words."""
        lines = [
            f"Tested on the next new items of {counted(self.users, 'user')}, with 95% intervals:",
            f"  {'':<12}{f'recall@{self.k}':<25}{f'NDCG@{self.k}':<25}coverage",
        ]
        for row in self.table.filter(k=self.k).iter_rows(named=True):
            recall, ndcg = (
                Estimate(*(row[name + end] for end in ("", "_low", "_high"))) for name in ("recall", "ndcg")
            )
            lines.append(
                f"  {row['source']:<12}{shown(recall, '.3f'):<25}{shown(ndcg, '.3f'):<25}{row['coverage']:.0%}"
            )
        if not self.gain.is_clearly_above(0) and self.source != POPULAR:
            lines.append("It is no better, beyond noise, than listing what is popular.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, ready for JSON."""
        plain = {name: vars(own) if isinstance(own, Estimate) else own for name, own in vars(self).items()}
        return plain | {"table": self.table.to_dicts()}


def in_chunks(function: Callable[[Ints], Result], n_users: int, k: int, executor: Executor) -> Iterator[Result]:
    """`function` of the numbers of a few users at a time, who have `k` candidates a source."""
    size = int(np.clip(50_000 // k, 1, MOST_USERS))
    with one_blas_thread():
        yield from executor.stream(
            function, (np.arange(at, min(at + size, n_users)) for at in range(0, max(n_users, 1), size))
        )


def own_scores(pool: CandidatePool, source: str, ranker: DenseModel | None) -> Floats:
    """Of a source alone, or fused."""
    return fused(pool, ranker) if source == FUSED else pool.alone(source)


def grade(
    offer: Catalog, users: Users, ahead: GroundTruth, source: str, ranker: DenseModel | None, k: int | None, seed: int,
    executor: Executor,
) -> MatchEvaluation:  # fmt: skip
    """By default `k` is 50, or less in a small catalogue."""
    lengths = [own for own in _LENGTHS if own <= max(offer.allowed.sum() // 2, 1)]
    k = k or min(lengths[-1], 50)
    lengths, names = sorted({*lengths, k}), list(dict.fromkeys([source, *offer.sources.names]))

    def of_chunk(rows: Ints) -> list[CsrMatrix]:
        pool = CandidatePool(offer, users.take(ahead.users[rows]), offer.sources.names, max(lengths[-1], CANDIDATES))
        return [pool.best(own_scores(pool, name, ranker), lengths[-1]) for name in names]

    chunks = zip(*in_chunks(of_chunk, len(ahead.users), max(lengths[-1], CANDIDATES), executor), strict=True)
    return _measured(
        dict(zip(names, map(CsrMatrix.stacked, chunks), strict=True)), ahead.wanted, offer, lengths, k, seed
    )


def _measured(
    lists: dict[str, CsrMatrix], wanted: CsrMatrix, offer: Catalog, lengths: Sequence[int], k: int, seed: int
) -> MatchEvaluation:
    by_user, covered = dict[str, Floats](), {}
    for name, listed in lists.items():
        owners, is_hit = listed.entry_rows, hits(listed, wanted)
        places = np.arange(len(owners)) - listed.starts[owners]
        for length in lengths:
            figures = recalls_and_ndcgs(owners[is_hit], places[is_hit], np.diff(wanted.starts), length)
            by_user |= zip((f"{name} {length} recall", f"{name} {length} ndcg"), figures, strict=True)
            covered[name, length] = coverage(listed.columns, places, offer.allowed, length)
    source = next(iter(lists))
    by_user["gain"] = by_user[f"{source} {k} recall"] - by_user[f"{POPULAR} {k} recall"]
    values = np.array(list(by_user.values()))
    draws = resampled(
        lambda weights: dict(zip(by_user, np.einsum("mu,u->m", values, weights) / len(weights), strict=True)),
        wanted.n_rows, seed, Executor(1),
    )  # fmt: skip
    found: dict[str, Any] = {name: estimate(own) for name, own in draws.items()}
    rows = [
        (
            name,
            length,
            *vars(found[f"{name} {length} recall"]).values(),
            *vars(found[f"{name} {length} ndcg"]).values(),
            share,
        )
        for (name, length), share in covered.items()
    ]
    names = ["source", "k", *(name + end for name in ("recall", "ndcg") for end in ("", "_low", "_high")), "coverage"]
    own = found[f"{source} {k} recall"], found[f"{source} {k} ndcg"], covered[source, k], found["gain"]
    return MatchEvaluation(wanted.n_rows, k, source, *own, pl.DataFrame(rows, names, orient="row"))
