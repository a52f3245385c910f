"""Which column plays which role, by the names that people and analytics tools give them."""

from collections.abc import Collection

from propense.errors import InputError
from propense.io.table import Table, find_column, fold, listed

# For each role, the usual names and then those that count only where no usual name is present.
_NAMES = {
    "user": (
        "user_id user uid customer_id customer cust_id client_id member_id visitor_id account_id player_id "
        "distinct_id 用户ID 用户 用户编号 客户ID 客户编号 会员ID",
        "user_pseudo_id anonymous_id amplitude_id device_id username buyer_id shopper_id student_id subscriber_id",
    ),
    "time": (
        "timestamp time date datetime ts event_time event_timestamp invoice_date order_date purchase_date "
        "transaction_date occurred_at 时间 日期 时间戳 事件时间 行为时间",
        "event_date day dt created_at created order_time visit_date visit_time client_event_time hour 下单时间",
    ),
    "action": (
        "action event event_name event_type action_type behavior behaviour behavior_type 行为 行为类型 事件 动作",
        "activity activity_type task_type type",
    ),
    "count": ("count event_count n_events 次数", "cnt"),
    "amount": (
        "amount revenue spend sales dollar_value order_value purchase_amount total_amount total_price 金额",
        "event_value_in_usd purchase_revenue total",
    ),
    "users-time": (
        "as_of valid_from effective_date effective_from snapshot_date date timestamp time datetime 日期 时间",
        "day dt",
    ),
    "label": ("label click clicked is_click is_clicked 点击 是否点击 标签", "target y converted conversion"),
    "item": (
        "item_id item product_id sku ad_id stock_code movie_id article_id 商品ID 物品ID 商品编号",
        "product creative_id doc_id video_id content_id track_id song_id book_id isbn asin course_id movie 商品",
    ),
    "position": ("position pos 位置", "slot"),
    "group": (
        "serp_id request_id req_id session_id sess_id pv_id page_view_id page_id search_id srch_id auction_id "
        "impression_id display_id slate_id qid 请求ID 会话ID",
        "",
    ),
    "quantity": ("quantity qty 数量", "units"),
    "price": ("unit_price 单价", "price 价格"),
}


def candidates(table: Table, role: str) -> list[list[str]]:
    """The columns that could play `role`, in groups from likeliest to least likely."""
    tiers = [set(map(fold, names.split())) for names in _NAMES[role]]
    columns = table.columns
    whole = [[name for name in columns if fold(name) in tier] for tier in tiers]
    inner = [[name for name in columns if "." in name and fold(name.rpartition(".")[2]) in tier] for tier in tiers]
    if role == "count":  # A nested count is a property of the event or the user, and not a number of events.
        inner = [[], []]
    # Mixpanel's $user_id and $device_id are the parts from which it makes distinct_id.
    parts = [name for name in inner[0] if ".$" in name]
    groups = whole[0], [name for name in inner[0] if name not in parts], whole[1], parts + inner[1]
    return [group for group in groups if group]


def choose(table: Table, role: str, given: str | None, taken: Collection[str | None] = ()) -> str | None:
    """The column for `role`: the given one, or else the only one with a usual name. ``""`` means none."""
    if given is not None:
        return find_column(given, table.columns, table.name) if given else None
    for group in candidates(table, role):
        free = [name for name in group if name not in taken]
        if len(free) > 1:
            raise InputError(f"{table.name}: {listed(free)} could each be the {role} column. Choose one with --{role}.")
        if free:
            return free[0]
    return None


def require(table: Table, role: str, given: str | None, taken: Collection[str | None] = ()) -> str:
    """Like `choose`, for a role that must be filled."""
    column = choose(table, role, given, taken)
    if column is None:
        raise InputError(
            f"{table.name}: no column has a usual name for the {role}, such as {_NAMES[role][0].split()[0]!r}. "
            f"Name it with --{role}. The columns are: {listed(table.columns)}."
        )
    return column
