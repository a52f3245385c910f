"""What ``help()`` shows of the public names is complete, and its examples run."""

import doctest
import inspect
import re

import pytest

import propense
from propense import InputError
from propense.task.model import Model

CLASSES = [Model, propense.ActivityModel, propense.ClickModel, propense.MatchModel, propense.Live]
FUNCTIONS = [value for name in propense.__all__ if inspect.isfunction(value := getattr(propense, name))]
METHODS = [
    method
    for owner in CLASSES
    for name, method in vars(owner).items()
    if inspect.isfunction(method)
    and not name.startswith("_")
    and name not in ("as_reranker", "read_log")  # These are for other packages, not for users.
    and not getattr(method, "__isabstractmethod__", False)
]
PUBLIC = [propense, *FUNCTIONS, *METHODS, *(getattr(propense, name) for name in propense.__all__ if name[0].isupper())]


def name_of(value):
    return getattr(value, "__qualname__", value.__name__)


@pytest.mark.parametrize("function", [*FUNCTIONS, *METHODS], ids=name_of)
def test_every_parameter_is_documented(function):
    documented = re.findall(r"^    \*{0,2}(\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert set(inspect.signature(function).parameters) - {"self"} == set(documented) - {"InputError"}
    assert ">>> " in function.__doc__


@pytest.mark.parametrize("value", [value for value in PUBLIC if ">>> " in value.__doc__], ids=name_of)
def test_the_example_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(value.__doc__, {}, name_of(value), None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


@pytest.mark.parametrize("function", [propense.train_clicks, propense.check_activity, propense.train_match])
def test_an_unknown_keyword_is_named_before_any_data_is_read(function):
    with pytest.raises(InputError, match=r"no argument 'thread' here. Did you mean 'threads'\?"):
        function("absent.csv", thread=1)


def test_the_signature_shows_types_and_defaults():
    parameter = inspect.signature(propense.train_clicks).parameters["keep_negatives"]
    assert (parameter.annotation, parameter.default, parameter.kind) == (float, 1.0, parameter.KEYWORD_ONLY)


def test_the_data_may_be_given_by_name():
    assert propense.check_clicks(table=propense.simulate_clicks(2000, 1)).can_train
