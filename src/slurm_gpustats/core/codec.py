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
    if origin is dict and parts[1] is float:
        return _numbers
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
    fields = {
        name: (position, _plain_type(field), _decoder(field))
        for position, (name, field) in enumerate(kind.__annotations__.items())
    }
    defaults = [default for _, default in _defaults(kind)]
    required = len(defaults) - len(kind._field_defaults)

    def decode_record(value: Any) -> Any:
        values = defaults.copy()
        for name, item in _expect(dict, value).items():
            if name not in fields:
                raise DecodeError(f"{kind.__name__} has no field {name!r}")
            position, plain, decoder = fields[name]
            # Most items are plain, and a call for each would double the time.
            is_sound = type(item) is plain and (plain is not float or -1e300 < item < 1e300)
            values[position] = item if is_sound else decoder(item)
        if _REQUIRED in values[:required]:
            raise DecodeError(f"{kind.__name__} lacks a field")
        return tuple.__new__(kind, values)

    return decode_record


def _plain_type(kind: Any) -> Any:
    kind = get_args(kind)[0] if get_origin(kind) is UnionType else kind
    return kind if kind in _PLAIN else None


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise DecodeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _number(value: Any) -> Any:
    if (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**63):
        return value
    raise DecodeError("expected a finite number")


def _numbers(value: Any) -> Any:
    for each in _expect(dict, value).values():
        if not (type(each) is float and -1e300 < each < 1e300):
            _number(each)
    return value


def _bytes(value: Any) -> bytes:
    try:
        return binascii.a2b_base64(_expect(str, value))
    except ValueError as error:
        raise DecodeError(str(error)) from None
