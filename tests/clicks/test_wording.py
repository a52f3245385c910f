"""A label such as ``Churn`` is not called a click."""

import re

import pytest

import propense
from propense.clicks.wording import LabelWords


@pytest.mark.parametrize("label", ["label", "Label ", "click", "is_clicked", "isClick", "n_clicks", "clk", "是否点击"])
def test_a_click_is_called_one(label):
    assert LabelWords.of(label).outcome == "clicked"


@pytest.mark.parametrize("label", ["Churn", "converted", "clickbait", "fraud_label"])
def test_another_label_keeps_its_name(label):
    assert LabelWords.of(label).are_positive == f"have {label}"


def test_nothing_that_a_churn_model_says_speaks_of_clicks(tmp_path):
    table = propense.simulate_clicks(3000).rename({"click": "Churn <30d>"})
    early, late = table[:2000], table[2000:]
    model = propense.train_clicks(early, label="Churn <30d>", model="tree")
    assert f"of which {early['Churn <30d>'].mean():.2%} have Churn <30d>." in model.summary()
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<30d>" not in page
    texts = [
        model.summary(),
        model.test.summary(),
        model.evaluate(late).summary(),
        model.explain(late, 1).summary(),
        propense.check_clicks(early, label="Churn <30d>").summary(),
        re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL),
    ]
    for text in texts:
        assert "Churn" in text
        assert not re.findall(r".{0,40}click.{0,40}", text.replace("past click rate of", ""), re.IGNORECASE)
