"""The simulator refuses a command that CUDA would send to another card, or to none."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_linalg._backends.simulated.device import Simulator

COMMANDS = {
    "allocate": lambda device, stream, event: device.allocate(8),
    "free_memory": lambda device, stream, event: device.free_memory(),
    "create_stream": lambda device, stream, event: device.create_stream(),
    "create_event": lambda device, stream, event: device.create_event(),
    "create_routines": lambda device, stream, event: device.create_routines(stream),
    "zero": lambda device, stream, event: stream.zero(0, 8),
    "record": lambda device, stream, event: stream.record(event),
    "wait": lambda device, stream, event: stream.wait(event),
    "synchronize": lambda device, stream, event: stream.synchronize(),
    "synchronize_event": lambda device, stream, event: event.synchronize(),
}


def opened(ordinal):
    device = Simulator(ordinal, 1024, 0)
    with device.activate():
        return device, device.create_stream(), device.create_event()


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_command_needs_its_device_current_in_its_own_thread(command):
    own, other = opened(0), opened(1)
    with pytest.raises(RuntimeError, match="current"):
        command(*own)
    with own[0].activate():
        with other[0].activate(), pytest.raises(RuntimeError, match="current"):
            command(*own)
        with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="current"):
            pool.submit(command, *own).result()
        command(*own)


def test_streams_and_events_belong_to_one_device():
    (device, stream, _), (_, foreign_stream, foreign_event) = opened(0), opened(1)
    with device.activate():
        for command, handle in [
            (stream.record, foreign_event),
            (stream.wait, foreign_event),
            (device.create_routines, foreign_stream),
        ]:
            with pytest.raises(RuntimeError, match="another device"):
                command(handle)
