"""A device converts between all real types, as NumPy does."""

import numpy as np
import pytest

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._memory.fleet import current_fleet
from tests.support.routes import over_routes


@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_and_booleans_there_and_back(route, dtype):
    limits = (0, 1) if dtype == "bool" else (max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53))
    values = np.array([*limits, 0, 1], dtype)
    wide, back = np.zeros(4), np.zeros_like(values)
    current_fleet().start()
    device = current_fleet().gpus[0].device
    with device.activate():
        stream, address = device.create_stream(), device.allocate(96)
        first, second, third = (
            DeviceArray(address + 32 * index, (4,), (1,), array.dtype)
            for index, array in enumerate((values, wide, back))
        )
        routines = device.create_routines(stream)
        stream.upload(first.address, values)
        routines.convert(first, second)
        routines.convert(second, third)
        stream.download(wide, second.address)
        stream.download(back, third.address)
        stream.synchronize()
        device.free(address)
    assert wide.tolist() == back.tolist() == values.tolist()
