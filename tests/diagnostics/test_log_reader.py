import codecs
import gzip
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_linalg.diagnostics._log_entries import LoggedMachine, LoggedWork
from gpu_linalg.diagnostics._log_format import event_line
from gpu_linalg.diagnostics._log_reader import LogError, LogReader
from gpu_linalg.policy._facts import Machine, Work
from tests.diagnostics.samples import line, record

LONG = b"".join(line(elapsed=number) for number in range(600))  # several of the reader's chunks


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log"

    def read(data):
        path.write_bytes(data)
        reader = LogReader([str(path)])
        return list(reader), reader.warnings

    return read


def times(entries):
    return [entry.elapsed for entry in entries]


def test_the_reader_knows_every_fact_of_a_decision():
    assert LoggedWork.__struct_fields__ == Work._fields
    assert LoggedMachine.__struct_fields__ == Machine._fields


SAVED_AS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "joined gzip": lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:]),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "bom on every line": lambda data: data.replace(b"\n", b"\n" + codecs.BOM_UTF8),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: data.replace(b"\n", b"\n \n"),
    "no last line break": bytes.rstrip,
    "powershell": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": lambda data: data.decode().encode("utf-16-be"),
    "gzip of utf-16": lambda data: gzip.compress(data.decode().encode("utf-16")),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(read, save):
    assert read(save(LONG)) == (read(LONG)[0], [])
    assert times(read(LONG)[0]) == list(range(600))


def test_infinity_survives_a_round_trip(read):
    (call,), _ = read(line(record(thresholds={"xtwx_min_flops": math.inf}, predicted={"gpu": math.inf})))
    assert float(call.thresholds["xtwx_min_flops"]) == call.predicted["gpu"] == math.inf


def test_a_file_name_that_is_not_unicode_is_read(read):
    (call,), warnings = read(line(at=("caf\udce9.py", 3)))
    assert (call.file, warnings) == ("caf\udce9.py", [])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(kept=st.integers(1, len(line()) - 2), ending=st.sampled_from([b"", b"\n"]))
def test_a_cut_off_line_costs_only_itself(read, kept, ending):
    entries, (warning,) = read(line(elapsed=1) + line()[:kept] + ending + line(elapsed=2))
    assert times(entries) == [1, 2]
    assert "1 line cut off or damaged, first at line 2" in warning


def test_a_cut_off_gzip_is_read_up_to_the_cut(read):
    packed = gzip.compress(LONG)
    entries, warnings = read(packed[: len(packed) * 3 // 4])
    assert 400 < len(entries) < 600
    assert times(entries) == list(range(len(entries)))
    assert "gzip data is cut off" in warnings[0]


def test_a_programs_other_output_is_skipped(read):
    noise = b'Traceback \xff\n{"loss": 0.3}\n[1, 2]\n' + b"[" * 5000 + b"\n"
    entries, (warning,) = read(noise + line(elapsed=1) + b" 40%|####\r" + line(elapsed=2))
    assert times(entries) == [1, 2]
    assert "5 lines of other text, first at line 1" in warning


def test_what_a_later_release_may_add_is_tolerated(read):
    later = line(reason="moon_phase", op="eigh", colour="red") + event_line("eclipse", "dark", {"bytes": "x"}, "", 1)
    (call,), (warning,) = read(later)
    assert (call.op, call.reason) == ("eigh", "moon_phase")
    assert "line 2 ('eclipse')" in warning


@pytest.mark.parametrize("damage", [{"elapsed": "soon"}, {"elapsed": -1}, {"elapsed": math.nan}, {"shape": 3}])
def test_a_bad_field_is_named(read, damage):
    entries, (warning,) = read(line(elapsed=1) + json.dumps(json.loads(line()) | damage).encode())
    assert times(entries) == [1]
    assert "line 2" in warning
    assert next(iter(damage)) in warning


@pytest.mark.parametrize("newer", [line(version=2), b'{"version": 2, "kind": "call"}'], ids=["whole", "bare"])
def test_a_newer_format_is_refused(read, newer):
    with pytest.raises(LogError, match=r"line 2: the log has format version 2.*upgrade"):
        read(line() + newer)


def test_a_file_that_is_no_log_is_refused(read):
    with pytest.raises(LogError, match="found no gpu_linalg log lines"):
        read(b"a,b\n1,2\n")


def test_a_log_named_twice_is_read_once(tmp_path):
    (tmp_path / "log").write_bytes(line())
    assert len(list(LogReader([str(tmp_path / "log"), f"{tmp_path}/./log"]))) == 1
