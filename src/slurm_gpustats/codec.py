"""Converts records (NamedTuples) to and from JSON values. Decoders are built from the records' type annotations."""

import binascii
import math
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_PLAIN = frozenset({str, int, float, bool, NoneType})
_REQUIRED = object()


class DecodeError(ValueError):
    """The value does not have the record's shape."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.path: list[str] = []
        """The fields and keys that lead to the bad value, outermost first."""


class UnknownFieldError(DecodeError):
    def __init__(self, record_type: Any, name: str) -> None:
        super().__init__(f"{record_type.__name__} has no field {name!r}")
        self.known: tuple[str, ...] = record_type._fields


class WrongTypeError(DecodeError):
    def __init__(self, expected: type, value: object) -> None:
        super().__init__(f"expected {expected.__name__}, found {type(value).__name__}")
        self.expected, self.value = expected, value


def encode(value: Any) -> Any:
    """A record becomes an object keyed by its fields' names. Fields at their default are left out."""
    kind: Any = type(value)
    if kind in _PLAIN or isinstance(value, str):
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
    """The reverse of `encode`. It checks every value, and raises DecodeError."""
    return cast(T, _decoder(cast(Any, kind), trusted=False)(value))


def decode_trusted(kind: type[T], value: Any) -> T:
    """Decodes what `json.dumps` made of our own records, each a list of its fields. It checks nothing, for speed."""
    return cast(T, _decoder(cast(Any, kind), trusted=True)(value))


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [(name, kind._field_defaults.get(name, _REQUIRED)) for name in kind._fields]


@cache
def _decoder(kind: Any, trusted: bool) -> _Decoder:
    """Builds the function that turns a JSON value into this type."""
    if hasattr(kind, "_fields"):
        fields = [_decoder(field, trusted) for field in kind.__annotations__.values()]
        return _record_from_list(kind, fields) if trusted else _record_from_object(kind, fields)
    origin = get_origin(kind)
    parts = [_decoder(part, trusted) for part in get_args(kind)]
    if origin is tuple:
        return _tuple_decoder(parts)
    if origin and all(part is _unchanged for part in parts):
        return _unchanged
    if origin is UnionType:  # records have only unions of the form `X | None`
        return lambda value: None if value is None else parts[0](value)
    if origin is list:
        return lambda value: list(map(parts[0], _expect(list, value)))
    if origin is dict:
        return _dict_decoder(parts[1])
    if kind is bytes:
        return _bytes
    if issubclass(kind, Enum):
        return _enum_decoder(kind)
    if trusted:
        return _unchanged
    return _number if kind is float else lambda value: _expect(kind, value)


def _record_from_object(kind: Any, decoders: list[_Decoder]) -> _Decoder:
    fields = {name: (position, decoders[position]) for position, name in enumerate(kind._fields)}
    defaults = [default for _, default in _defaults(kind)]
    required = len(defaults) - len(kind._field_defaults)

    def decode_record(value: Any) -> Any:
        values = defaults.copy()
        for name, item in _expect(dict, value).items():
            try:
                if name not in fields:
                    raise UnknownFieldError(kind, name)
                position, decoder = fields[name]
                values[position] = decoder(item)
            except DecodeError as error:
                error.path.insert(0, name)
                raise
        if _REQUIRED in values[:required]:
            raise DecodeError(f"{kind.__name__} lacks a field")
        return tuple.__new__(kind, values)

    return decode_record


def _record_from_list(kind: Any, decoders: list[_Decoder]) -> _Decoder:
    nested = [(position, decoder) for position, decoder in enumerate(decoders) if decoder is not _unchanged]

    def decode_record(values: list[Any]) -> Any:
        for position, decoder in nested:
            values[position] = decoder(values[position])
        return tuple.__new__(kind, values)

    return decode_record


def _dict_decoder(decoder: _Decoder) -> _Decoder:
    def decode_dict(value: Any) -> dict[str, Any]:
        decoded = {}
        for key, item in _expect(dict, value).items():
            try:
                decoded[key] = decoder(item)
            except DecodeError as error:
                error.path.insert(0, key)
                raise
        return decoded

    return decode_dict


def _tuple_decoder(decoders: list[_Decoder]) -> _Decoder:
    def decode_tuple(value: Any) -> tuple[Any, ...]:
        if len(_expect(list, value)) != len(decoders):
            raise DecodeError(f"expected {len(decoders)} items")
        return tuple(decoder(item) for decoder, item in zip(decoders, value, strict=True))

    return decode_tuple


def _enum_decoder(kind: type[Enum]) -> _Decoder:
    members = {member.value: member for member in kind}  # several times as quick as calling the enumeration

    def decode_member(value: Any) -> Enum:
        try:
            return members.get(value) or kind(value)
        except (TypeError, ValueError):
            raise DecodeError(f"it has an unknown {kind.__name__}") from None

    return decode_member


def _unchanged(value: Any) -> Any:
    return value


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise WrongTypeError(kind, value)
    return value


def _number(value: Any) -> Any:
    if (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**63):
        return value
    raise WrongTypeError(float, value)


def _bytes(value: Any) -> bytes:
    try:
        return binascii.a2b_base64(_expect(str, value))
    except ValueError as error:
        raise DecodeError(str(error)) from None
