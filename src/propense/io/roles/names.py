"""The columns that could play a role, going by their names alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from propense.io.table import normalise_name

Words = tuple[str, ...]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ID_WORDS = _set("id uuid guid key no nr num number code hash ref")
_PEOPLE = _set(
    "user customer cust client member visitor account player buyer shopper student subscriber household person contact"
)
_GOODS = _set("item product sku article movie video track song artist book course content ad creative doc")
_EPISODES = _set(
    "event order invoice transaction txn payment charge receipt basket cart session request visit row line"
)
_PLACES = _set("store shop branch till terminal register site app campaign category country region zip postal channel")
_MONEY = _set("amount amt revenue sales spend gmv total subtotal gross")
_PARTS_OF_A_PRICE = _set("tax taxes vat discount fee fees shipping tip refund refunded cost count quantity qty items")
_OF_A_LIFETIME = _set("ltv clv lifetime cumulative running balance avg average mean") | _PEOPLE
_CURRENCY = _set("currency ccy 币种")
_CURRENCY_WORDS = _CURRENCY | {"code", "iso"}
_ONE_CURRENCY = _set("converted base home settlement reporting usd eur gbp cny rmb jpy chf cad aud inr brl")
_AFTER_MONEY = _ONE_CURRENCY | _set("in value paid spent net local cents")
_KINDS = _set("type kind metric feedback")
_CLOCK_WORDS = _set("time hour clock 时间")


@lru_cache(maxsize=1 << 12)
def words_of(name: str) -> Words:
    """Split a name into lower-case words: ``artistID`` and ``Artist Id`` are both ``("artist", "id")``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.casefold()))


def _is_id_of(nouns: frozenset[str]) -> Callable[[Words], bool]:
    """Make a test for names such as ``customer_unique_id``, but not ``customer_order_id`` or ``customer_zip_code``."""
    other_nouns = (_PEOPLE | _GOODS | _EPISODES | _PLACES) - nouns

    def test(words: Words) -> bool:
        if words[-1].removesuffix("id") in nouns:  # As in domain_userid.
            words = (*words[:-1], words[-1].removesuffix("id"))
        return words[-1] in _ID_WORDS | nouns and not nouns.isdisjoint(words) and other_nouns.isdisjoint(words)

    return test


def _is_address(kind: str) -> Callable[[Words], bool]:
    """Make a test for names such as ``Email`` and ``phone_number``, but not ``phone_model``."""
    return lambda words: words[-1] == kind or (words[-2:-1] == (kind,) and words[-1] in ("address", "number", "hash"))


def _is_id_of_something_unknown(words: Words) -> bool:
    return len(words) > 1 and words[-1] in _ID_WORDS and (_PEOPLE | _GOODS | _EPISODES | _PLACES).isdisjoint(words)


def _is_money(words: Words) -> bool:
    """Pass names whose noun is money, such as ``net_sales`` and ``amount_paid``, but not ``total_votes``."""
    noun = next((word for word in reversed(words) if word not in _AFTER_MONEY), "")
    names_money = noun in _MONEY or (words[-1] == "value" and noun in _EPISODES)
    return names_money and (_PARTS_OF_A_PRICE | _OF_A_LIFETIME).isdisjoint(words)


def _is_converted_money(words: Words) -> bool:
    return _is_money(words) and not _ONE_CURRENCY.isdisjoint(words)


def _is_kind_of_event(words: Words) -> bool:
    """Pass names such as ``transaction_type`` and ``Metric Name``, but not ``ticket_type``."""
    return not _KINDS.isdisjoint(words) and set(words) <= _KINDS | _EPISODES | {"interaction", "record", "name"}


@dataclass(frozen=True)
class _Names:
    """How the columns of one role are called, from the surest sign to the weakest."""

    usual: str = ""
    rarer: str = ""
    hints: tuple[Callable[[Words], bool], ...] = ()
    """Tests of a name's words."""
    last_resort: str = ""
    """Known names that yield even to a hint."""
    guess: Callable[[Words], bool] | None = None
    """Passes the names that at least do not speak against the role."""
    may_be_nested: bool = True


_NAMES = {
    "user": _Names(
        usual="user_id user uid customer_id customer cust_id client_id member_id visitor_id account_id player_id "
        "distinct_id 用户ID 用户 用户编号 客户ID 客户编号 会员ID",
        rarer="user_pseudo_id anonymous_id amplitude_id username buyer_id shopper_id student_id subscriber_id",
        hints=(_is_id_of(_PEOPLE), _is_address("email"), _is_address("phone")),
        last_resort="device_id",  # In an app it is the user's, and in a shop it is the till.
        guess=_is_id_of_something_unknown,
    ),
    "item": _Names(
        usual="item_id item product_id sku ad_id stock_code movie_id article_id 商品ID 物品ID 商品编号",
        rarer="product creative_id doc_id video_id content_id track_id song_id book_id isbn asin course_id movie 商品",
        hints=(_is_id_of(_GOODS),),
        guess=_is_id_of_something_unknown,
    ),
    "time": _Names(
        usual="timestamp time date datetime ts event_time event_timestamp invoice_date order_date purchase_date "
        "transaction_date occurred_at 时间 日期 时间戳 事件时间 行为时间",
        rarer="event_date day dt created_at created order_time visit_date visit_time client_event_time hour 下单时间",
        guess=lambda words: words[-1] not in _ID_WORDS,
    ),
    "clock": _Names(hints=(lambda words: words[-1] in _CLOCK_WORDS or words[-3:-2] in (("hour",), ("time",)),)),
    "users-time": _Names(
        usual="as_of valid_from effective_date effective_from snapshot_date date timestamp time datetime 日期 时间",
        rarer="day dt",
    ),
    "action": _Names(
        usual="action event event_name event_type action_type behavior behaviour behavior_type 行为 行为类型 事件 动作",
        rarer="activity activity_type task_type type",
        hints=(_is_kind_of_event,),
    ),
    # A nested count is a property of the event or of the user, and not a number of events.
    "count": _Names(usual="count event_count n_events 次数", rarer="cnt", may_be_nested=False),
    "amount": _Names(
        usual="amount revenue spend sales dollar_value order_value purchase_amount total_amount total_price 金额",
        rarer="event_value_in_usd purchase_revenue total",
        hints=(_is_converted_money, _is_money),
    ),
    "quantity": _Names(usual="quantity qty 数量", rarer="units"),
    "price": _Names(usual="unit_price 单价", rarer="price 价格"),
    "status": _Names(
        usual="payment_status financial_status charge_status transaction_status 支付状态",
        rarer="status order_status state outcome result 状态",
    ),
    "rating": _Names(
        usual="rating ratings stars 评分",
        rarer="user_rating star_rating review_score overall",
        hints=(lambda words: words[-1] in ("rating", "stars") and (_OF_A_LIFETIME - _PEOPLE).isdisjoint(words),),
    ),
    "label": _Names(
        usual="label click clicked is_click is_clicked 点击 是否点击 标签",
        rarer="target y converted conversion clk is_clk",
    ),
    "clicks": _Names(
        usual="clicks n_clicks num_clicks total_clicks click_count 点击量 点击数 点击次数",
        rarer="link_clicks conversions successes",
    ),
    "impressions": _Names(
        usual="impressions n_impressions num_impressions total_impressions impression_count imps impr impr. "
        "展示量 展现量 曝光量 曝光数 展示次数",
        rarer="views shows displays trials",
    ),
    # In a table of totals, these are sums over the very impressions that are to be predicted.
    "outcome": _Names(usual="ctr click_rate click_through_rate cvr cpc avg_cpc cpm cost spend revenue reach 点击率"),
    "weight": _Names(
        usual="sample_weight sample_weights sampling_weight instance_weight example_weight row_weight case_weight "
        "importance_weight observation_weight frequency_weight survey_weight ips_weight ipw 样本权重"
    ),
    # These two are as often features, so their values must speak for them too.
    "row count": _Names(
        usual="count cnt n len freq frequency rows n_rows row_count event_count n_events impressions n_impressions "
        "num_impressions impression_count imps 次数",
        may_be_nested=False,
    ),
    "bare weight": _Names(usual="weight weights wt wgt 权重", may_be_nested=False),
    "position": _Names(usual="position pos 位置", rarer="slot"),
    "group": _Names(
        usual="serp_id request_id req_id session_id sess_id pv_id page_view_id page_id search_id srch_id auction_id "
        "impression_id display_id slate_id qid 请求ID 会话ID"
    ),
}


class NameMatch(Enum):
    """How well a name speaks for a role. Only a known name is taken against an objection to its values."""

    KNOWN = auto()
    HINT = auto()
    GUESS = auto()


@dataclass(frozen=True)
class Tier:
    """Columns whose names speak equally well for a role."""

    columns: list[str]
    sign: NameMatch


def example_name(role: str) -> str:
    """Return the commonest name of a role's column, for messages."""
    return _NAMES[role].usual.split()[0]


def tiers_of(columns: Sequence[str], role: str) -> list[Tier]:
    """Group the columns that could play `role`, from the likeliest to the least likely. None stands twice."""
    names = _NAMES[role]
    usual, rarer = _normalised(names.usual), _normalised(names.rarer)
    leaves = {name: normalise_name(name.rpartition(".")[2]) for name in columns if "." in name and names.may_be_nested}
    if role == "amount":  # As in GA4's user_ltv.revenue, the parent says that the sum is not the event's.
        leaves = {name: leaf for name, leaf in leaves.items() if _OF_A_LIFETIME.isdisjoint(words_of(name))}

    def passing(test: Callable[[Words], bool] | None) -> list[str]:
        return [name for name in columns if test and words_of(name) and test(words_of(name))]

    groups = [
        ([name for name in columns if normalise_name(name) in usual], NameMatch.KNOWN),
        # Mixpanel's $user_id and $device_id are the parts from which it makes distinct_id.
        ([name for name, leaf in leaves.items() if leaf in usual and ".$" not in name], NameMatch.KNOWN),
        ([name for name in columns if normalise_name(name) in rarer], NameMatch.KNOWN),
        ([name for name, leaf in leaves.items() if leaf in usual | rarer], NameMatch.KNOWN),
        *((passing(hint), NameMatch.HINT) for hint in names.hints),
        (
            [name for name in columns if leaves.get(name, normalise_name(name)) in _normalised(names.last_resort)],
            NameMatch.KNOWN,
        ),
        (passing(names.guess), NameMatch.GUESS),
    ]
    tiers = []
    seen: set[str] = set()
    for group, sign in groups:
        if unseen := [name for name in group if name not in seen]:
            tiers.append(Tier(columns=unseen, sign=sign))
            seen.update(unseen)
    return tiers


def proposed_by_name(columns: Sequence[str], role: str) -> list[str]:
    """Return the columns that have a name known for `role`, the likeliest first."""
    return [name for tier in tiers_of(columns, role) if tier.sign is NameMatch.KNOWN for name in tier.columns]


def currency_column(columns: Sequence[str], amount: str) -> str:
    """Return the column that gives the currency of `amount`, or ``""``.

    ``Converted Currency`` belongs to ``Converted Amount``. A name such as ``amount_usd`` needs no column.
    """
    amount_words = set(words_of(amount))
    qualifiers = {
        name: set(words_of(name)) - _CURRENCY_WORDS for name in columns if not _CURRENCY.isdisjoint(words_of(name))
    }
    qualifiers.pop(amount, None)
    if alike := [name for name, words in qualifiers.items() if words and words <= amount_words]:
        return alike[0]
    if not _ONE_CURRENCY.isdisjoint(amount_words):
        return ""
    general = [name for name, words in qualifiers.items() if words <= _EPISODES | _MONEY | {"properties", "price"}]
    return min(general, key=len, default="")


@lru_cache
def _normalised(names: str) -> frozenset[str]:
    return frozenset(map(normalise_name, names.split()))
