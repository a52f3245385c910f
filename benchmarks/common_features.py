"""A loss-and-gradient pass of 12-region MLR with and without the common-feature trick."""

import statistics
import time

import numpy as np

from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import Dataset
from propense.learners.mlr.kernels import Head
from propense.learners.mlr.model import NO_ROLES
from propense.learners.mlr.objective import MLRObjective

USERS, IMPRESSIONS, USER_FEATURES, OWN_FEATURES = 4000, 50, 300, 10
HEAD = Head(12, cascade=False, bias=False)


def compare(n_features):
    rng, rows = np.random.default_rng(0), USERS * IMPRESSIONS
    users = CsrMatrix.from_fields(rng.integers(n_features, size=(USERS, USER_FEATURES)))
    own = CsrMatrix.from_fields(rng.integers(n_features, size=(rows, OWN_FEATURES)))
    shared = DesignMatrix.with_shared_rows(own, n_features, [(users, np.repeat(np.arange(USERS), IMPRESSIONS))])
    designs = shared, DesignMatrix(shared.to_csr(), n_features)
    y, weights = rng.integers(2, size=rows).astype(float), rng.normal(0, 0.02, (n_features + 2, HEAD.width)).astype("f")
    samples = (Dataset(None, design, y=y, weights=np.ones(rows)) for design in designs)
    objectives = [MLRObjective(sample, HEAD, NO_ROLES, np.zeros(HEAD.width), Executor.local()) for sample in samples]
    (loss, gradient), (joined_loss, joined_gradient) = (objective(weights) for objective in objectives)
    np.testing.assert_allclose(loss, joined_loss, rtol=1e-6)
    np.testing.assert_allclose(gradient, joined_gradient, atol=1e-3, rtol=1e-3)

    def seconds(objective):
        started = time.perf_counter()
        objective(weights)
        return time.perf_counter() - started

    fast, slow = map(statistics.median, zip(*(map(seconds, objectives) for _ in range(9)), strict=True))
    small, large = (design.nbytes / 1e6 for design in designs)
    print(
        f"| {n_features:,} | {slow * 1e3:.0f} ms, {large:.0f} MB "
        f"| {fast * 1e3:.1f} ms, {small:.0f} MB | {slow / fast:.1f} |"
    )


if __name__ == "__main__":
    print("| Features | Joined rows | Shared rows | Times as fast |\n|---|---|---|---|")
    compare(10_000)
    compare(1_000_000)
