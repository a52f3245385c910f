import threading

import pytest

from propense.core.executor import Executor


def test_nested_calls_keep_their_order():
    executor = Executor(3)
    products = executor.map(lambda row: executor.map(lambda column: row * column, range(20)), range(20))
    assert products == [[row * column for column in range(20)] for row in range(20)]


def test_the_first_error_is_raised_whichever_thread_ends_first():
    has_failed, begun = threading.Event(), []

    def fail(item):
        begun.append(item)
        if item == 0:
            has_failed.wait(10)
        has_failed.set()
        raise IndexError(item)

    with pytest.raises(IndexError, match="0"):
        Executor(2).map(fail, range(100))
    assert sorted(begun) == [0, 1]
