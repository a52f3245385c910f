"""How options are declared, and how a declaration becomes the keywords of a public function.

A config subclasses `Options`, and annotates each field with an `Option`. It is the only home of an option's name,
type, default and help text: the CLI makes its flags from it, and `with_options` a function's signature and docstring.
``propense --help`` imports every config, so neither they nor this module may import a numeric library.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import Field, FrozenInstanceError, dataclass, fields
from functools import cache, wraps
from typing import (
    Any,
    ClassVar,
    Concatenate,
    ForwardRef,
    ParamSpec,
    Protocol,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
    overload,
)

from propense.core.errors import check_keywords

COLUMNS_PANEL = "Columns (usual names are found; '' means none)"
_DOCSTRING_WIDTH = 110


@dataclass(frozen=True)
class Option:
    """What a field of a config says besides its name, type and default."""

    help: str
    """Whole sentences, for ``--help`` and for ``help()``. Name another option by its flag."""
    metavar: str | None = None
    panel: str | None = None
    """The heading under which ``--help`` lists it."""
    flags: tuple[str, ...] = ()
    """Its spellings on the command line, if they do not follow from its name."""
    has_flag: bool = True
    """False for a keyword that only Python callers have."""
    is_remembered: bool = False
    """Whether a saved model keeps it, so that the commands which load one have no flag for it."""
    is_repeated: bool = False
    """Whether the flag may be given several times."""
    parse: Callable[[Any], Any] | None = None
    """Turns what the command line gave into the keyword's value."""
    minimum: int | None = None
    """The least value that the command line accepts."""
    is_input: bool = False
    """Whether it names a file that is read, and that no output may therefore replace."""
    model_suffix: str = ""
    """If set, ``propense train`` defaults it to the model file's path with this ending."""


def column(text: str, metavar: str = "COL") -> Option:
    """Return the declaration of an option that names a column, or with the metavar ``COLS`` several."""
    return Option(text, metavar, COLUMNS_PANEL)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """The base of all configs. A command's config inherits from the small ones that it is made of.

    Each subclass is a frozen dataclass whose fields all have defaults. They share the methods below, since
    generating methods for each of some fifty configs would add a third to the command's start-up.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        """Collect the fields. Without `kw_only`, a function made by `with_options` takes them by position too."""
        dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)

    def __init__(self, **values: Any) -> None:
        check_keywords(values, self.__dataclass_fields__)
        vars(self).update(values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def values_of(self, config: type["Options"]) -> dict[str, Any]:
        """Return the values of the fields that come from `config`, one of its base classes."""
        return {field.name: getattr(self, field.name) for field in fields(config)}


@dataclass(frozen=True)
class OptionField:
    """All that is declared of one option."""

    name: str
    annotation: Any
    """Its type, or the type's name where importing it would be slow."""
    default: Any
    option: Option
    is_keyword_only: bool

    @property
    def flags(self) -> tuple[str, ...]:
        """Its spellings on the command line, the usual one first."""
        return self.option.flags or (f"--{self.name.replace('_', '-')}",)


def option_fields(config: type[Options]) -> tuple[OptionField, ...]:
    """Return the options of a config: those that it declares itself, and then those of its bases in their order."""
    by_name = {field.name: field for field in fields(config)}
    names = [name for base in config.__mro__ for name in inspect.get_annotations(base) if name in by_name]
    return tuple(_option_field(by_name[name]) for name in dict.fromkeys(names))


def _option_field(field: Field[Any]) -> OptionField:
    annotation, option = get_args(field.type)
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    return OptionField(
        name=field.name,
        annotation=annotation,
        default=field.default,
        option=option,
        is_keyword_only=field.kw_only is True,
    )


Keywords = ParamSpec("Keywords")
Config = TypeVar("Config", bound=Options)
Config_co = TypeVar("Config_co", bound=Options, covariant=True)
Returned = TypeVar("Returned")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")


class _Decorator(Protocol[Keywords, Config_co]):
    """Tells editors and type checkers that a function's last parameter gives way to the keywords of its config."""

    @overload
    def __call__(self, function: Callable[[Config_co], Returned], /) -> Callable[Keywords, Returned]: ...
    @overload
    def __call__(
        self, function: Callable[[A, Config_co], Returned], /
    ) -> Callable[Concatenate[A, Keywords], Returned]: ...
    @overload
    def __call__(
        self, function: Callable[[A, B, Config_co], Returned], /
    ) -> Callable[Concatenate[A, B, Keywords], Returned]: ...
    @overload
    def __call__(
        self, function: Callable[[A, B, C, Config_co], Returned], /
    ) -> Callable[Concatenate[A, B, C, Keywords], Returned]: ...


def with_options(config: Callable[Keywords, Config]) -> _Decorator[Keywords, Config]:
    """Let callers give the fields of `config` as keywords, to a function whose last parameter is such a config.

    The fields also replace that parameter, ``options``, in the function's signature and in its docstring.
    """
    declared = option_fields(cast(type[Options], config))

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        inner_signature = inspect.signature(function)
        *leading, _ = inner_signature.parameters.values()
        signature = inner_signature.replace(parameters=[*leading, *map(_parameter, declared)])

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            check_keywords(keywords, signature.parameters)
            given = signature.bind(*arguments, **keywords).arguments
            leading_values = [given.pop(parameter.name) for parameter in leading]
            return function(*leading_values, cast(Callable[..., Config], config)(**given))

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__doc__ = _documented(inspect.getdoc(function) or "", declared)
        return call

    return cast(_Decorator[Keywords, Config], decorate)


def _parameter(field: OptionField) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY if field.is_keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(field.name, kind, default=field.default, annotation=field.annotation)


def _documented(docstring: str, declared: tuple[OptionField, ...]) -> str:
    """Return a docstring with an entry for each option in place of the line for ``options``."""
    return re.sub(r"(?m)^ +options: .*$", lambda _: "\n".join(map(_docstring_entry, declared)), docstring)


@cache
def _docstring_entry(field: OptionField) -> str:
    text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", field.option.help)
    entry = f"    {field.name}: {text}"
    if len(entry) <= _DOCSTRING_WIDTH:
        return entry
    return textwrap.fill(entry, _DOCSTRING_WIDTH, subsequent_indent=8 * " ", break_on_hyphens=False)
