import numpy as np
import polars as pl
import pytest

import propense
from propense.match.data.interactions import InteractionColumns, read_interactions

GRADES = {"action": ("view", "purchase"), "count": (1, 20), "rating": (3, 5)}


@pytest.fixture(scope="module")
def two_shelves():
    """Each user keeps to the items 0 to 19, or to 20 to 39."""
    rng = np.random.default_rng(0)
    user = np.arange(400).repeat(6)
    return pl.DataFrame({"user_id": user, "item_id": 20 * (user % 2) + rng.integers(20, size=len(user))})


@pytest.mark.parametrize("source", ["neighbours", "graph", "als"])
@pytest.mark.parametrize("column", GRADES)
def test_a_list_follows_the_stronger_interest(two_shelves, column, source):
    weak, strong = GRADES[column]
    model = propense.train_match(two_shelves.with_columns(pl.lit(strong).alias(column)), model=source)
    torn = pl.DataFrame({"user_id": [0] * 4 + [1] * 4, "item_id": [1, 2, 21, 22] * 2})
    lists = model.score(torn.with_columns(pl.Series(column, [strong] * 2 + [weak] * 4 + [strong] * 2)), top=5)
    assert (lists["item_id"] // 20 == lists["user_id"]).mean() >= 0.9


def test_strength_is_a_product_and_the_strongest_of_equal_rows_stays():
    log = pl.DataFrame(
        [(1, "a", "view", 1, 2), (1, "a", "buy", 1, None), (1, "b", "add_to_cart", 3, 4), (2, "a", "view", 1, 5)],
        schema=["user_id", "item_id", "action", "count", "rating"],
        orient="row",
    )
    for weighs_interest, expected in (True, [4, 2 * 2 * (4 / 3) ** 2, 1]), (False, [1, 1, 1]):
        rows = read_interactions(log, InteractionColumns(dislikes=(), weighs_interest=weighs_interest), None)
        assert rows.strengths[np.lexsort((rows.item, rows.user))] == pytest.approx(expected)
