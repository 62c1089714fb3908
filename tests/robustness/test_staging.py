"""Native and Python threads move the same bytes, in every layout, and stop alike."""

import gc
import shutil
import signal
import threading
import time
import weakref
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends import native_files
from gpu_linalg._backends.cuda import link
from gpu_linalg._backends.device import native_staging, staging
from gpu_linalg._backends.device.array import dense
from gpu_linalg._backends.device.native_staging import NativeCopy, NativeStager
from gpu_linalg._backends.device.staging import Lane, Transfer
from gpu_linalg._backends.errors import DeviceLost, OutOfDeviceMemory
from gpu_linalg._backends.simulated.device import SimulatedStream, Simulator
from gpu_linalg._memory.fleet import current_fleet
from tests.robustness.helpers import checked_gram, whole
from tests.support.routes import over_routes, recorded

# Each cuts a view from a matrix of 64 columns, and says whether the native threads can copy it.
LAYOUTS = {
    "C": (lambda a: a, True),
    "F": (lambda a: a.reshape(64, -1).T, True),
    "rows of F": (lambda a: a.reshape(64, -1).T[5:-6], True),
    "columns of C": (lambda a: a[:, 3:40], True),
    "every other row": (lambda a: a[::2], True),
    "rows reversed": (lambda a: a[::-1], True),
    "vector": (lambda a: a.reshape(-1)[1:], True),
    "one column": (lambda a: a.reshape(-1, 1), True),
    "unaligned": (lambda a: a.reshape(-1).view(np.uint8)[1:-7].view(np.float64), True),
    "stack, evenly spaced": (lambda a: a.reshape(-1, 4, 64)[..., :50], True),
    "stack, unevenly spaced": (lambda a: a.reshape(-1, 4, 64)[:, :3, :50], False),
    "short runs": (lambda a: a.reshape(-1, 4)[:, :3], False),
    "columns reversed": (lambda a: a[:, ::-1], False),
}
on_one_device = over_routes(lambda route: route.ordinals == (0,) and not route.tight)


def on_worker(task, *arguments):
    return current_fleet().select(gl.get_policy()).workers[0].run(task, *arguments)


def round_trip(worker, source, target, dtype=None):
    """Up from one array and down into another. The device holds them in the source's order."""
    dtype, device, stream = dtype or source.dtype, worker.gpu.device, worker.queues.compute
    by_columns = source.ndim == 2 and source.strides[0] == source.itemsize
    array = dense(device.allocate(source.size * dtype.itemsize), source.shape, by_columns, dtype)
    try:
        worker.gpu.stager.move(Lane.upload, worker.lane, stream, [(array, source)])
        worker.gpu.stager.move(Lane.download, worker.lane, stream, [(array, target)])
    finally:
        device.free(array.address)


@pytest.fixture
def numbered(route):
    """Distinct entries, for more pieces than the threads have buffers, the last of them short."""
    return np.arange((500_004 if route.real else 3004) * 64.0).reshape(-1, 64)


@pytest.fixture
def native_copies(monkeypatch):
    """The bytes of each one."""
    sizes, start = [], NativeCopy.start

    def counted(copy, host, stream):
        sizes.append(host.nbytes)
        start(copy, host, stream)

    monkeypatch.setattr(NativeCopy, "start", counted)
    return sizes


@pytest.fixture
def slow_link(monkeypatch):
    """Each piece of a download takes 5 ms. Gives those that have begun."""
    download, begun = SimulatedStream.download, []

    def slow(stream, target, address):
        begun.append(address)
        time.sleep(0.005)
        download(stream, target, address)

    monkeypatch.setattr(Simulator, "link", Simulator.link._replace(piece=(4096, 4096), native_piece=(4096, 4096)))
    monkeypatch.setattr(SimulatedStream, "download", slow)
    return begun


@on_one_device
@pytest.mark.parametrize(("cut", "native"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_arrives_whole_and_nothing_beside_it_is_written(numbered, staging_threads, native_copies, cut, native):
    target, expected = np.zeros_like(numbered), np.zeros_like(numbered)
    cut(expected)[...] = cut(numbered)
    on_worker(round_trip, cut(numbered), cut(target))
    assert np.array_equal(target.view(np.int64), expected.view(np.int64))
    assert native_copies == [cut(target).nbytes] * 2 * (native and staging_threads == "native")


@on_one_device
@pytest.mark.parametrize("name", [name for name, (_, native) in LAYOUTS.items() if native and name != "unaligned"])
def test_each_direction_agrees_with_numpys_copy(numbered, staging_threads, name):
    """A round trip would hide a mistake that both directions make. A change of byte order is always NumPy's work."""
    cut, swapped = LAYOUTS[name][0], numbered.dtype.newbyteorder()
    source, between, target = cut(numbered), cut(numbered).astype(swapped), cut(np.zeros_like(numbered))
    between[...] = 0
    on_worker(round_trip, source, between)
    assert np.array_equal(between, source)
    on_worker(round_trip, between, target, source.dtype)
    assert np.array_equal(target, source)


@pytest.mark.parametrize("staging_threads", ["native"], indirect=True)
@pytest.mark.parametrize("run", [4095, 4096, 4097, 4159, 9001])
def test_runs_that_bypass_the_cache_may_start_and_end_at_any_byte(staging_threads, native_copies, monkeypatch, run):
    monkeypatch.setattr(native_staging, "_bypasses_cache", lambda *_, **__: True)
    source = np.random.default_rng(0).integers(1, 256, (70, 9003), np.uint8)
    target, between = np.zeros_like(source), np.zeros((run, 70), np.uint8).T
    with gl.testing.simulated_devices():
        on_worker(round_trip, source[:, :run], between)
        on_worker(round_trip, source[:, :run], target[:, :run])
    assert len(native_copies) == 3
    assert_array_equal(between, source[:, :run])
    assert_array_equal(target, np.where(np.arange(9003) < run, source, 0))


@on_one_device
def test_one_row_is_repeated(numbered, staging_threads):
    source, target = np.broadcast_to(numbered[1], numbered.shape), np.empty_like(numbered)
    on_worker(round_trip, source, target)
    assert np.array_equal(target, source)


@on_one_device
def test_a_read_only_target_is_refused(numbered, staging_threads):
    target = np.zeros_like(numbered)
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        on_worker(round_trip, numbered, target)
    assert not target.any()


@over_routes(lambda route: route.ordinals and not route.tight)
@pytest.mark.parametrize("order", "CF")
def test_a_call_may_need_both_kinds_of_thread(route, staging_threads, native_copies, order):
    rows = 400_001 if route.real else 9001
    x, y = np.asarray(whole(rows, 24), order=order), np.asarray(whole(rows, 20), np.float32, order=order)
    with gl.diagnostics.capture() as records:
        assert_array_equal(gl.crossprod(x, y), x.T @ y)
    route.assert_took(records[0], "xtwy")
    assert sum(native_copies) == x.nbytes * (staging_threads == "native")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.usefixtures("no_collector")
def test_a_signal_ends_a_long_transfer_early(staging_threads, slow_link):
    source = np.ones((4000, 512))  # a piece for each row, which makes ten seconds
    target, caller = np.zeros_like(source), threading.get_ident()

    def interrupt():
        while len(slow_link) < 10:
            time.sleep(0.001)
        signal.pthread_kill(caller, signal.SIGUSR1)

    def upload_at_once_and_download(worker):
        array = dense(worker.gpu.device.allocate(source.nbytes), source.shape, False)
        worker.queues.compute.upload(array.address, source.reshape(-1))
        threading.Thread(target=interrupt, daemon=True).start()
        worker.gpu.stager.move(Lane.download, worker.lane, worker.queues.compute, [(array, target)])

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with gl.testing.simulated_devices():
            with pytest.raises(KeyboardInterrupt):
                on_worker(upload_at_once_and_download)
            assert 0 < target[:, 0].sum() <= len(slow_link) < len(source) // 4
            target[:] = 0
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not target.any(), "a thread was still writing"


def test_a_fault_ends_a_long_transfer_early(staging_threads, slow_link):
    source = np.ones((200, 512))
    with gl.testing.simulated_devices() as (device,):
        device.fail(after=len(source) + 10, error="lost")
        with pytest.raises(DeviceLost):
            on_worker(round_trip, source, np.empty_like(source))
    assert 0 < len(slow_link) < 20


def test_no_array_is_kept_after_its_transfer(staging_threads):
    source = np.ones((3000, 64))
    with gl.testing.simulated_devices() as (device,):
        on_worker(round_trip, source, source)
        device.fail(after=3, error="out_of_memory")
        with pytest.raises(OutOfDeviceMemory):
            on_worker(round_trip, source, source)
        reference = weakref.ref(source)
        del source
        gc.collect()
        assert reference() is None


def test_an_array_outlives_a_transfer_that_nobody_waits_for(staging_threads, slow_link):
    """As after a second signal, which can keep a call from abandoning it."""

    def start_and_forget(worker):
        target = np.empty((40, 512))
        array = dense(worker.gpu.device.allocate(target.nbytes), target.shape, False)
        worker.gpu.stager.submit(Transfer(), Lane.download, worker.lane, worker.queues.compute, array, target)
        return weakref.ref(target)

    with gl.testing.simulated_devices():
        reference = on_worker(start_and_forget)
        assert reference() is not None or len(slow_link) == 40
    assert len(slow_link) == 40


def test_the_caller_copies_when_no_thread_can_be_started(staging_threads, native_copies, monkeypatch):
    for module in (staging, native_staging):
        monkeypatch.setattr(module, "start_daemon", lambda *_: None)
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"):
        assert checked_gram().route == "gpu"
    assert not native_copies


def test_a_shortage_of_pinned_memory_passes(staging_threads, monkeypatch):
    def refuse(*_):
        raise OutOfDeviceMemory("no pinned memory")

    source, target = whole(3000, 64), np.empty((3000, 64))
    with gl.testing.simulated_devices():
        with monkeypatch.context() as patch:
            patch.setattr(Simulator, "allocate_pinned", refuse)
            with pytest.raises(OutOfDeviceMemory):
                on_worker(round_trip, source, target)
        on_worker(round_trip, source, target)
    assert_array_equal(target, source)


@pytest.mark.parametrize("staging_threads", ["native"], indirect=True)
@pytest.mark.parametrize(("owner", "step"), [(Simulator, "driver_calls"), (native_staging, "start_daemon")])
def test_two_workers_may_start_the_threads_at_once(staging_threads, monkeypatch, owner, step):
    """As in a module that calls the library while it is imported, where no lock keeps them apart."""
    both, original, serve, served = threading.Barrier(2), getattr(owner, step), NativeStager._serve, []

    def side_by_side(*arguments):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.1)
        return original(*arguments)

    def noted(stager, queue, slots):
        served.append((queue, slots[0].buffer.ctypes.data))
        if len({queue for queue, _ in served}) == 1:  # nothing would dismiss a thread of another queue
            serve(stager, queue, slots)

    monkeypatch.setattr(native_staging, "sheltered", lambda work: work())
    monkeypatch.setattr(owner, step, side_by_side)
    monkeypatch.setattr(NativeStager, "_serve", noted)
    x = whole(9000, 16)
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu", devices="0,0"):
        result, record = recorded(gl.gram, x)
    assert_array_equal(result, x.T @ x)
    assert record.route == "gpu"
    queues, buffers = zip(*served, strict=True)
    assert (len(set(queues)), len(set(buffers))) == (1, len(served))


def test_a_library_without_the_functions_is_refused(monkeypatch):
    monkeypatch.setattr(native_staging.ctypes, "CDLL", lambda path: object())
    with pytest.raises(OSError, match="does not export staging_open"):
        native_staging.open_library()


@pytest.mark.parametrize("library", [native_files.STAGING, native_files.LOOPS])
def test_a_library_built_from_other_sources_is_not_loaded(tmp_path, monkeypatch, library):
    names = [native_files.library_path(library).name]
    copy = shutil.copytree(native_files.PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("*.py*"))
    monkeypatch.setattr(native_files, "PACKAGE", copy)
    assert native_files.library_path(library).name == names[0]
    for file in native_files.files_of(library):
        file.write_bytes(file.read_bytes() + b"\n")
        names.append(native_files.library_path(library).name)
    assert len(set(names)) == len(names) > 1


@pytest.mark.parametrize("staging_threads", ["python"], indirect=True)
def test_pieces_that_come_one_at_a_time_pin_one_lane(staging_threads, monkeypatch):
    """The threads take turns at the queue, and pinning takes a card longer than such a copy does."""
    allocate, pinned = Simulator.allocate_pinned, []

    def counted(device, nbytes):
        pinned.append(nbytes)
        return allocate(device, nbytes)

    monkeypatch.setattr(link, "usable_cores", lambda: 8)
    monkeypatch.setattr(Simulator, "link", Simulator.link._replace(threads=8))
    monkeypatch.setattr(Simulator, "allocate_pinned", counted)
    source = whole(40, 64)  # a piece for the caller, and one for a thread
    with gl.testing.simulated_devices():
        for _ in range(8):
            on_worker(round_trip, source, target := np.empty_like(source))
            assert_array_equal(target, source)
    assert len(pinned) == 2 * 2


@pytest.mark.parametrize("staging_threads", ["native"], indirect=True)
def test_a_replay_copies_arrays_natively_that_are_large_only_together(staging_threads, native_copies, monkeypatch):
    monkeypatch.setattr(Simulator, "link", Simulator.link._replace(native_piece=(4 << 10, 128 << 10)))
    a, b = whole(60, 25), whole(25, 61)
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"):
        for _ in range(3):
            native_copies.clear()
            assert_array_equal(gl.matmul(a, b), a @ b)
    assert native_copies == [a.nbytes, b.nbytes, (a @ b).nbytes]
