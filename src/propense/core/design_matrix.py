"""The design matrix X of the sparse learners, in which features that many rows share are stored once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import call
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.executor import Executor
from propense.core.simd import lanes
from propense.core.sparse import CsrMatrix, add_to_dense, aligned, concatenate_entries, multiply

Result = TypeVar("Result")
ValueTransform = Callable[[Floats], Floats]
"""An elementwise transform of the stored values. It must map 1 to 1, since implicit ones are not transformed."""

_ENTRIES_PER_TASK = 100_000
"""The size of one thread's task. It depends on no thread count, so neither do sums over the tasks."""
_STRETCH_ROWS = 40_000
"""The backward pass takes this many rows at a time, so that their gradients stay in the cache."""
_NO_ROWS = CsrMatrix.empty(0)


@dataclass(frozen=True)
class DesignMatrix:
    """A sparse matrix ``(n_rows, n_features)`` with the common-feature trick of Gai et al. (2017).

    A user's features are stored once and multiplied once, forward and backward, however many rows the user has.

    Attributes:
        per_row: Each row's entries, followed by `n_links` links. A link is a column ``n_features + s``, and stands
            for all the entries of row ``s`` of `shared`.
        n_features: The number of columns of X.
        shared: The rows of the side tables, such as one for each user and one for each item.
        n_links: The number of side tables.
    """

    per_row: CsrMatrix
    n_features: int
    shared: CsrMatrix = _NO_ROWS
    n_links: int = 0

    @classmethod
    def with_shared_rows(
        cls, unshared: CsrMatrix, n_features: int, sides: Sequence[tuple[CsrMatrix, Ints]]
    ) -> "DesignMatrix":
        """Build X, whose row ``r`` has the entries of ``unshared[r]`` and of ``side[index[r]]`` for each side.

        Args:
            unshared: The entries that are not shared.
            n_features: The number of columns.
            sides: For each side table, the pair ``(side, index)``: its rows, and which one each row of X links to.
        """
        if not sides:
            return cls(unshared, n_features)
        matrices = [side for side, _ in sides]
        offsets = np.cumsum([n_features, *(side.n_rows for side in matrices)])
        links = np.column_stack([index + offset for (_, index), offset in zip(sides, offsets, strict=False)])
        return cls(
            per_row=concatenate_entries([unshared, CsrMatrix.from_fields(links)]),
            n_features=n_features,
            shared=CsrMatrix.vstack(matrices),
            n_links=len(sides),
        )

    @property
    def communicator(self) -> Communicator:
        """The ranks whose shards together hold all the rows."""
        return SINGLE_PROCESS

    def __len__(self) -> int:
        return self.per_row.n_rows

    def take(self, rows: Ints) -> "DesignMatrix":
        """Select rows. The shared rows are not copied."""
        return DesignMatrix(
            per_row=self.per_row.take(rows), n_features=self.n_features, shared=self.shared, n_links=self.n_links
        )

    def split_shared(self) -> tuple[CsrMatrix, list[tuple[CsrMatrix, Ints]]]:
        """Return the unshared entries and the sides, as `with_shared_rows` takes them."""
        if not self.n_links:
            return self.per_row, []
        is_feature = self.per_row.columns < self.n_features
        links = self.per_row.columns[~is_feature].reshape(-1, self.n_links) - self.n_features
        return self.per_row.select_entries(is_feature), [(self.shared, index) for index in links.T]

    def select_features(self, kept: Bools) -> "DesignMatrix":
        """Select the features in the mask `kept`, and number them anew from 0."""
        is_kept = np.append(kept, np.ones(self.shared.n_rows, bool))
        new_columns = np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)

        def select(matrix: CsrMatrix) -> CsrMatrix:
            columns = new_columns[matrix.columns]
            return matrix._replace(columns=columns).select_entries(columns >= 0)

        return DesignMatrix(
            per_row=select(self.per_row), n_features=int(kept.sum()), shared=select(self.shared), n_links=self.n_links
        )

    def to_csr(self) -> CsrMatrix:
        """Return X as a plain sparse matrix, with the shared entries copied into every row."""
        unshared, sides = self.split_shared()
        return concatenate_entries([unshared, *(side.take(index) for side, index in sides)])

    def dense_columns(self, columns: Ints) -> Floats:
        """Return ``X[:, columns].T`` as a dense Float32 array ``(n_columns, n_rows)``."""
        positions = np.full(self.n_features, -1, np.int32)
        positions[columns] = np.arange(len(columns))
        unshared, sides = self.split_shared()
        out = np.zeros((len(columns), unshared.n_rows), np.float32)
        shared = np.zeros((len(columns), self.shared.n_rows), np.float32)
        add_to_dense(unshared, positions, out)
        add_to_dense(self.shared, positions, shared)
        for _, index in sides:
            out += shared[:, index]
        return out

    def forward(
        self, table: Floats, width: int, executor: Executor, on_chunk: Callable[[slice, Floats], Result]
    ) -> tuple[Floats, list[Result]]:
        """Compute ``X @ table[:, :width]``, and run a callback on each chunk of it while that is still in the cache.

        Args:
            table: The weights, with a row for each feature.
            width: How many of the table's columns are multiplied.
            executor: The threads that share the chunks.
            on_chunk: Called with a chunk's rows and its slice of the product, which it may change in place.

        Returns:
            The product ``(n_rows, width)``, and what `on_chunk` returned for each chunk, in row order.
        """
        if len(table) != self.n_features:
            raise ValueError(f"expected {len(table)} features, not {self.n_features}")
        out = aligned(len(self), width, table.dtype)
        shared_products = table  # Without links, it is never read.
        if self.n_links:
            shared_products = aligned(self.shared.n_rows, width, table.dtype)
            executor.map(call, _product_tasks(self.shared, 0, table, shared_products))

        def multiply_chunk(rows: slice) -> Result:
            multiply(self.per_row, rows.start, table, self.n_links, shared_products, lanes(width), False, out[rows])
            return on_chunk(rows, out[rows])

        return out, executor.map(multiply_chunk, _row_chunks(self.per_row, 0, len(self)))

    def matmul(self, table: Floats, executor: Executor, width: int | None = None) -> Floats:
        """Return ``X @ table[:, :width]``, of shape ``(n_rows, width)``. By default all of `table` is used."""
        return self.forward(table, width or table.shape[1], executor, lambda *_: None)[0]

    def backward(
        self, by_row: Floats, executor: Executor, out: Floats | None = None, transform: ValueTransform | None = None
    ) -> Floats:
        """Compute ``transform(X).T @ by_row``, of shape ``(n_features, width)``.

        One thread sums each feature, in row order, so the result does not depend on the number of threads.

        Args:
            by_row: ``(n_rows, width)``, such as the gradient of the loss with respect to `forward`'s product.
            executor: The threads that share the features.
            out: The array to overwrite with the result. By default a new one is made.
            transform: A transform of X's values. By default there is none.
        """
        stretches, shared_transposed = self._transposed
        width = by_row.shape[1]
        if out is None:
            out = np.empty((self.n_features, width), by_row.dtype)
        by_shared_row = aligned(self.shared.n_rows, width, by_row.dtype)
        for first_row, stretch in stretches.items():
            transposed = _transform_values(stretch, transform)
            add = first_row > 0
            feature_tasks = _product_tasks(transposed, 0, by_row[first_row:], out, add=add)
            link_tasks = _product_tasks(transposed, self.n_features, by_row[first_row:], by_shared_row, add=add)
            executor.map(call, feature_tasks + link_tasks)
        if self.n_links:
            transposed = _transform_values(shared_transposed, transform)
            executor.map(call, _product_tasks(transposed, 0, by_shared_row, out, add=True))
        return out

    def column_sums(self, weights: Floats, executor: Executor, transform: ValueTransform | None = None) -> Floats:
        """Return ``transform(X).T @ weights``, the weighted sum of each feature over the rows."""
        return self.backward(np.ascontiguousarray(weights[:, None]), executor, transform=transform)[:, 0]

    @cached_property
    def squared(self) -> "DesignMatrix":
        """X with every value squared."""
        return DesignMatrix(
            per_row=_transform_values(self.per_row, np.square),
            n_features=self.n_features,
            shared=_transform_values(self.shared, np.square),
            n_links=self.n_links,
        )

    @cached_property
    def _transposed(self) -> tuple[dict[int, CsrMatrix], CsrMatrix]:
        """The transpose of each stretch of `per_row`, keyed by its first row, and the transpose of `shared`."""
        n_columns = self.n_features + self.shared.n_rows
        length = max(_STRETCH_ROWS, n_columns // 4)  # Each stretch costs a visit to every column.
        starts = range(0, len(self) or 1, length)
        stretches = {start: self.per_row.slice_rows(start, start + length).transposed(n_columns) for start in starts}
        return stretches, self.shared.transposed(self.n_features)

    @property
    def nbytes(self) -> int:
        """The memory that a batch solver needs for X and its transpose."""
        stretches, shared = self._transposed
        return sum(matrix.nbytes for matrix in (self.per_row, self.shared, *stretches.values(), shared))


def presence(values: Floats) -> Floats:
    """Return 1 for every non-zero value, and 0 for the rest. This is a `ValueTransform`."""
    return (values != 0).astype(np.float32)  # type: ignore[no-any-return]


def _transform_values(matrix: CsrMatrix, transform: ValueTransform | None) -> CsrMatrix:
    if transform is None or not len(matrix.values):
        return matrix
    return matrix._replace(values=transform(matrix.values))


def _row_chunks(matrix: CsrMatrix, first: int, n_rows: int) -> list[slice]:
    """Split the `n_rows` rows from `first` on into chunks of about equally many entries, counted from `first`."""
    if len(matrix.columns) <= _ENTRIES_PER_TASK:
        return [slice(0, n_rows)] if n_rows else []
    starts = matrix.starts[first : first + n_rows + 1]
    cuts = np.searchsorted(starts, np.arange(starts[0], starts[-1], _ENTRIES_PER_TASK)[1:])
    return [slice(start, end) for start, end in pairwise([0, *cuts.tolist(), n_rows]) if end > start]


def _product_tasks(
    matrix: CsrMatrix, first: int, table: Floats, out: Floats, *, add: bool = False
) -> list[Callable[[], None]]:
    """Split ``out = matrix[first : first + len(out)] @ table`` into tasks that may run in parallel."""
    width = lanes(out.shape[1])
    chunks = _row_chunks(matrix, first, len(out))
    return [partial(multiply, matrix, first + rows.start, table, 0, table, width, add, out[rows]) for rows in chunks]
