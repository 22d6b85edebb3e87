"""Records to and from JSON values, checked against their annotations. Fields at their default are left out."""

import binascii
import math
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_PLAIN = frozenset({str, int, float, bool, NoneType})
_REQUIRED = object()


class DecodeError(ValueError):
    """The value does not have the record's shape."""


def encode(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict:
        return {key: item if type(item) in _PLAIN else encode(item) for key, item in value.items()}
    if kind is bytes:
        return binascii.b2a_base64(value, newline=False).decode()
    if kind is list or kind is tuple:
        return [encode(item) for item in value]
    return {
        name: item if type(item) in _PLAIN else encode(item)
        for (name, default), item in zip(_defaults(kind), value, strict=True)
        if item != default
    }


def decode(kind: type[T], value: Any) -> T:
    return cast(T, _decoder(cast(Any, kind))(value))


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [(name, kind._field_defaults.get(name, _REQUIRED)) for name in kind._fields]


@cache
def _decoder(kind: Any) -> _Decoder:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        present = _decoder(parts[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _decoder(parts[0])
        return lambda value: [item(each) for each in _expect(list, value)]
    if origin is dict:
        entry = _decoder(parts[1])
        return lambda value: {key: entry(each) for key, each in _expect(dict, value).items()}
    if origin is tuple:
        return _tuple_decoder([_decoder(part) for part in parts])
    if hasattr(kind, "_fields"):
        return _record_decoder(kind)
    return {float: _number, bytes: _bytes}.get(kind) or (lambda value: _expect(kind, value))


def _tuple_decoder(items: list[_Decoder]) -> _Decoder:
    def decode_tuple(value: Any) -> tuple[Any, ...]:
        if len(_expect(list, value)) != len(items):
            raise DecodeError(f"expected {len(items)} items")
        return tuple(item(each) for item, each in zip(items, value, strict=True))

    return decode_tuple


def _record_decoder(kind: Any) -> _Decoder:
    fields = {name: _decoder(field) for name, field in kind.__annotations__.items()}

    def decode_record(value: Any) -> Any:
        try:
            return kind(**{name: fields[name](item) for name, item in _expect(dict, value).items()})
        except KeyError as error:
            raise DecodeError(f"{kind.__name__} has no field {error}") from None
        except TypeError:
            raise DecodeError(f"{kind.__name__} lacks a field") from None

    return decode_record


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise DecodeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _number(value: Any) -> Any:
    if (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**63):
        return value
    raise DecodeError("expected a finite number")


def _bytes(value: Any) -> bytes:
    try:
        return binascii.a2b_base64(_expect(str, value))
    except ValueError as error:
        raise DecodeError(str(error)) from None
