"""Lets the bindings read bytecode from an older MLIR.

An op's properties are stored in order, without names. When a later MLIR gives the op another,
optional one, as it has `arith.addf` a rounding mode, it reads past the end of the old record.
"""

from io import BytesIO

MAGIC = b"ML\xefR"
_PROPERTIES = 8
_IS_ALIGNED = 0x80
_ABSENT = b"\x01" * 4  # the number 0, for each of a few optional attributes


def with_spare_properties(data: bytes) -> bytes:
    """The same module, in which each op's properties end with some that are absent."""
    stream = BytesIO(data)
    stream.seek(len(MAGIC))
    _read_number(stream)  # the version
    stream.seek(data.find(b"\0", stream.tell()) + 1)  # the producer's name
    while kind := stream.read(1):
        start, length = stream.tell(), _read_number(stream)
        if kind[0] & _IS_ALIGNED:
            alignment = _read_number(stream) or 1
            length += -stream.tell() % alignment
        section = stream.read(min(length, len(data)))
        if kind[0] == _PROPERTIES:
            return data[:start] + _sized(_padded(section)) + stream.read()
    return data


def _padded(section: bytes) -> bytes:
    stream, most = BytesIO(section), len(section)
    count = min(_read_number(stream), most)
    records = (stream.read(min(_read_number(stream), most)) for _ in range(count))
    return _number(count) + b"".join(_sized(record + _ABSENT) for record in records)


def _read_number(stream: BytesIO) -> int:
    """The trailing zeros of the first byte count the bytes that follow it."""
    first = int.from_bytes(stream.read(1))
    if not first:
        return int.from_bytes(stream.read(8), "little")
    width = (first & -first).bit_length()
    return (first | int.from_bytes(stream.read(width - 1), "little") << 8) >> width


def _number(value: int) -> bytes:
    return b"\0" + value.to_bytes(8, "little")


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data
