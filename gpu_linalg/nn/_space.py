"""Matrices in a stripe's scratch memory."""

from typing import NamedTuple

from gpu_linalg._backends.device.array import DeviceArray, DType

# What aligning the matrices of one tile may waste.
SLACK_BYTES = 768
_ALIGNMENT = 256
# The tensor cores read rows that start on 16 bytes, and go fastest on whole cache lines.
_ROUND_ROW, _SHORTEST_ROUNDED = 32, 64


class Space(NamedTuple):
    address: int
    end: int

    @classmethod
    def of(cls, scratch: DeviceArray) -> "Space":
        return cls(scratch.address, scratch.address + scratch.nbytes)

    @property
    def nbytes(self) -> int:
        return self.end - self.address

    def take(self, rows: int, columns: int, dtype: DType) -> tuple[DeviceArray, "Space"]:
        """A row-major matrix, and what is left."""
        address, pitch = -(-self.address // _ALIGNMENT) * _ALIGNMENT, pitch_of(columns)
        rest = Space(address + rows * pitch * dtype.itemsize, self.end)
        if rest.nbytes < 0:
            raise RuntimeError(f"a tile of {rows} by {columns} outgrew its {self.nbytes} bytes of scratch memory")
        return DeviceArray(address, (rows, columns), (pitch, 1), dtype), rest


def pitch_of(columns: int) -> int:
    """The entries from one row to the next."""
    return columns if columns < _SHORTEST_ROUNDED else -(-columns // _ROUND_ROW) * _ROUND_ROW


def longest_row(entries: int) -> int:
    """The most columns whose pitch is no more than this."""
    return entries if entries < _SHORTEST_ROUNDED else entries - entries % _ROUND_ROW


def entries_within(room: int, columns: int) -> int:
    """Of as many whole rows as fit with their padding; failing one, of the part of a row that does."""
    return room // pitch_of(columns) * columns or longest_row(room)
