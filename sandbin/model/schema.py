"""Derives validation and JSON conversion from type annotations.

A field is declared once, in a dataclass or a subclass of `Fields`. `api/openapi/derive.py` reads
the same declarations.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from sandbin.model import values
from sandbin.model.events import Result
from sandbin.model.wire import Json, camel_case, result_from_json, result_to_json

T = TypeVar("T")
Reader = Callable[[str, Any], object]  # takes the field's label, for errors, and its value

_READERS: dict[object, Reader] = {
    str: values.check_text,
    bool: values.check_switch,
    int: values.need_number,
    Json: values.check_object,
}


class Check:
    """Annotates a type with its own reader, and with additions to its JSON Schema."""

    def __init__(self, read: Reader | None = None, **schema: Any) -> None:
        self.read = read
        self.schema = schema


def as_given(_: str, value: object) -> object:
    """The reader of a field that needs the server's settings, and so is checked by its handler."""
    return value


def between(least: int, most: int = 1 << 62) -> Check:
    bounds = {"minimum": least} | ({"maximum": most} if most < 1 << 62 else {})
    return Check(lambda label, value: values.need_number(label, value, least, most), **bounds)


def one_of(*words: str) -> Check:
    return Check(lambda label, value: values.check_choice(label, value or "", words), enum=words)


class Hint(NamedTuple):
    """A type annotation, taken apart."""

    kind: Any
    check: Check
    may_be_none: bool

    @classmethod
    def of(cls, kind: Any) -> "Hint":
        if get_origin(kind) is Annotated:
            return cls.of(get_args(kind)[0])._replace(check=get_args(kind)[-1])
        if get_origin(kind) in (Union, UnionType) and NoneType in get_args(kind):
            first, *others = (each for each in get_args(kind) if each is not NoneType)
            return (cls(kind, Check(), True) if others else cls.of(first))._replace(
                may_be_none=True
            )
        return cls(kind, Check(), False)

    @property
    def item(self) -> "Hint | None":
        """The type of its items, if it is a list."""
        is_list = get_origin(self.kind) in (list, tuple, Sequence)
        return Hint.of(get_args(self.kind)[0]) if is_list else None


class Field(NamedTuple):
    name: str
    hint: Hint
    is_required: bool


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and (issubclass(kind, Fields) or dataclasses.is_dataclass(kind))


def fields_of(kind: type) -> dict[str, Field]:
    """Returns a record's fields by their JSON names. A final underscore is dropped: `from_`."""
    return _fields_of(kind)


@functools.cache
def _fields_of(kind: type) -> dict[str, Field]:
    is_dataclass = dataclasses.is_dataclass(kind)
    return {
        camel_case(name.rstrip("_")): Field(
            name, Hint.of(hint), is_dataclass or not hasattr(kind, name)
        )
        for name, hint in get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_")
    }


def _read(hint: Hint, label: str, value: object) -> object:
    if read := hint.check.read or _READERS.get(hint.kind):
        return read(label, value)
    if item := hint.item:
        items = values.check_list(label, value, hint.check.schema.get("maxItems"))
        return [_read(item, f"{label}[{n}]", each) for n, each in enumerate(items)]
    if get_origin(hint.kind) is Literal:
        return values.check_choice(label, value, get_args(hint.kind))
    return hint.kind.read(value, label)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Fields:
    """A JSON object with typed fields. It holds only those that were given, over its defaults.

    It is not a dataclass, because defining a hundred of those would add 50 ms to every start.
    """

    def __init__(self, **given: object) -> None:
        vars(self).update(given)

    @classmethod
    def read(cls, value: object, label: str) -> Self:
        """Validates a caller's object. Raises BadRequest, also for an unknown field."""
        return cls.read_known(values.check_object(label, value, fields_of(cls)), f"{label}.")

    @classmethod
    def read_known(cls, given: Json, prefix: str = "") -> Self:
        """Validates the declared fields of a caller's object. Null is the same as absent."""
        checked = {
            field.name: _read(field.hint, prefix + key, value)
            for key, field in fields_of(cls).items()
            if (value := given.get(key)) is not None or field.is_required
        }
        return cls(**checked)

    def replace(self, **changes: object) -> Self:
        return type(self)(**vars(self) | changes)


def to_json(value: Any) -> Any:
    """Converts records, and lists of them, to JSON. Any other value is returned as it is."""
    if value is None or isinstance(value, str | int | dict):
        return value
    if isinstance(value, list):
        return list(map(to_json, value))
    if isinstance(value, Result):
        return result_to_json(value)
    if not is_record(kind := type(value)):
        return value
    return {
        key: to_json(getattr(value, name))
        for key, (name, _, is_required) in fields_of(kind).items()
        if is_required or name in vars(value)
    }


def _parse(hint: Hint, value: Any) -> Any:
    if value is None or not isinstance(value, dict | list):
        return value
    if item := hint.item:
        return [_parse(item, each) for each in value]
    if not is_record(hint.kind):
        return value
    if issubclass(hint.kind, Result):
        return result_from_json(value)  # type: ignore[arg-type]
    known = ((field, value[key]) for key, field in fields_of(hint.kind).items() if key in value)  # type: ignore[call-overload]
    return hint.kind(**{field.name: _parse(field.hint, each) for field, each in known})


def from_json(kind: type[T], value: object) -> T:
    """Parses JSON that sandbin wrote. Nothing is validated, and unknown fields are dropped."""
    parsed: T = _parse(Hint.of(kind), value)
    return parsed


def shape(**fields: object) -> Check:
    """Describes, for OpenAPI, a JSON object that is left as a dictionary in Python."""
    return Check(fields=fields)
