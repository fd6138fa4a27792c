"""Lets the specification's JavaScript spelling reach the snake-case API.

One rule: every public name and keyword also answers to its camel-case form, and a dictionary passed where the
method takes none (an options or descriptor argument) is spread into keywords.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_ACRONYMS = {"nd": "ND", "nan": "NaN"}
_MAX_POSITIONAL = 32


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(_ACRONYMS.get(word, word.capitalize()) for word in rest)


@functools.lru_cache(maxsize=256)
def _is_no_mapping(kind: type) -> bool:
    return not issubclass(kind, Mapping)


def either_spelling(function: Function) -> Function:
    parameters = inspect.signature(function).parameters.values()
    keywords = {spelling: p.name for p in parameters for spelling in (p.name, camel(p.name))}
    takes_mapping = {position for position, p in enumerate(parameters) if str(p.annotation).startswith("Mapping")}
    names, may_spread = frozenset(keywords.values()), [k not in takes_mapping for k in range(_MAX_POSITIONAL)]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # Most calls need nothing done.
        if names.issuperset(kwargs) and all(map(_is_no_mapping, map(type, itertools.compress(args, may_spread)))):
            return function(*args, **kwargs)
        positional, given = [], list(kwargs.items())
        for position, argument in enumerate(args):
            if position not in takes_mapping and isinstance(argument, Mapping):
                given += argument.items()
            else:
                positional.append(argument)
        options: dict[str, Any] = {}
        for key, value in given:
            if key not in keywords:
                known = ", ".join(p.name for p in parameters if p.kind is p.KEYWORD_ONLY) or "none"
                raise TypeError(f"{function.__name__}: there is no option {key!r}; the options are {known}")
            if keywords[key] in options:
                raise TypeError(f"{function.__name__}: the option {key!r} is given twice")
            options[keywords[key]] = value
        return function(*positional, **options)

    return cast(Function, wrapper)


class EitherSpelling:
    """Applies the rule to every public method and property of a subclass."""

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                member = either_spelling(member) if inspect.isfunction(member) else member
                setattr(cls, name, member)
                setattr(cls, camel(name), member)
