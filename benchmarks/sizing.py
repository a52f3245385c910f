"""What an iteration of the default MLR costs a row and a feature on one thread. Usage: python benchmarks/sizing.py."""

import time
import tracemalloc

import numpy as np

from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import Dataset
from propense.learners.mlr.kernels import Head
from propense.learners.mlr.model import NO_ROLES
from propense.learners.mlr.objective import MLRObjective

HEAD = Head(12, cascade=True, bias=False)
ENTRIES = 48
ITERATIONS = 10


def cost(rows, features):
    """Return the seconds of an iteration, and the solver's peak bytes."""
    rng = np.random.default_rng(0)
    matrix = CsrMatrix.from_fields((features ** rng.random((rows, ENTRIES))).astype(np.int32) - 1)
    dataset = Dataset(
        None, DesignMatrix(matrix, features), y=rng.integers(2, size=rows).astype(float), weights=np.ones(rows)
    )
    objective = MLRObjective(dataset, HEAD, NO_ROLES, np.ones(HEAD.width), Executor(1))
    objective(start := rng.normal(0, 0.01, (features + 2, HEAD.width)).astype(np.float32))
    tracemalloc.start()
    started = time.perf_counter()
    iterations = objective.solve(start, ITERATIONS, 0.02, 0.5, 0).iterations
    seconds = (time.perf_counter() - started) / iterations
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


if __name__ == "__main__":
    cost(1000, 1000)  # Compiles.
    base = cost(200_000, 100_000)
    row, feature = (cost(1_000_000, 100_000) - base) / 800_000, (cost(200_000, 600_000) - base) / 500_000
    print(f"A row: {row[0] * 1e6:.2f} us. A feature: {feature[0] * 1e6:.2f} us, {feature[1]:,.0f} bytes.")
