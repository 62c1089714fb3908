"""A fit as a script's only work: the import, the start of CUDA and the first use of everything count."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, fresh_scripts, insurance
from benchmarks.bench import Bench
from benchmarks.data import LARGEST_SHAPE, label
from benchmarks.readme import counts_for
from benchmarks.results import LIBRARY, Figure, Row, Timing

RUNS = 3
_NARROW_SHAPE = (10_000_000, 20)
_BLOCK_ROWS, _TABLE_BLOCK_ROWS = 10_000, 100_000
_FORCED, _UNCACHED, _BARE, _WARM = "mode gpu", "no cached kernels", "CUDA and cuBLAS alone", "warm"
_ON_THE_CPU = "mode cpu"


class _Fits:
    """Runs one script again and again, and keeps the medians of its times in a row."""

    def __init__(self, row: Row, script: str, folder: Path, copies: int, check: checks.Check) -> None:
        self._row, self._command, self._check = row, (script, folder, copies), check
        self._times: dict[str, list[float]] = defaultdict(list)
        self.caches = [folder / f"cache {run}" for run in range(RUNS)]
        self.to_the_exit: dict[str, list[float]] = defaultdict(list)
        self.routes: dict[str, set[str]] = defaultdict(set)

    def run(self, name: str, cache: Path, mode: str = "auto", fits: int = 1) -> None:
        """The first run with a `cache` fills it."""
        outcome = _run(*self._command, fits, cache=cache, mode=mode)
        self.to_the_exit[name].append(time.time() - outcome["times"][0])
        for index, seconds in enumerate(np.diff(outcome["times"]).tolist()):
            self.add(_WARM if index else name, seconds)
        self._check(np.array(outcome["beta"]))
        routes, kernels = (", ".join(dict.fromkeys(each)) for each in zip(*outcome["grams"], strict=True))
        self.routes[name].add(routes)
        if name == LIBRARY:
            self._row.route, self._row.kernel = " or ".join(sorted(self.routes[name])), kernels
        elif name == _UNCACHED and (note := f"with {name}: {kernels}") not in self._row.notes:
            self._row.notes.append(note)

    def compare_with_the_cpu(self) -> None:
        """Starting CUDA has to pay."""
        self.run(_ON_THE_CPU, self.caches[0], "cpu")
        self._row.compare(_ON_THE_CPU, at_least=1)

    def add(self, name: str, seconds: float) -> None:
        self._times[name].append(seconds)
        self._row.timings[name] = Timing(statistics.median(self._times[name]), len(self._times[name]))


def first_fit(bench: Bench) -> None:
    for (rows, columns), fill in (LARGEST_SHAPE, _wide_row), (_NARROW_SHAPE, _narrow_row):
        copies = max(1, bench.data.rows(rows) // _BLOCK_ROWS)
        with tempfile.TemporaryDirectory() as folder:
            bench.row(label((copies * _BLOCK_ROWS, columns)), fill, Path(folder), copies, columns)
    copies = max(1, bench.data.rows(insurance.ROWS) // _TABLE_BLOCK_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        name = f"insurance table, {label((copies * _TABLE_BLOCK_ROWS, insurance.COLUMNS))}"
        bench.row(name, _table_row, Path(folder), copies)


def _wide_row(bench: Bench, row: Row, folder: Path, copies: int, columns: int) -> None:
    fits = _loop_fits(bench, row, folder, copies, columns)
    for cache in fits.caches:
        fits.run(_UNCACHED, cache)
        fits.run(LIBRARY, cache)
        fits.run(_FORCED, cache, "gpu", fits=3)
        fits.add(_BARE, _run(fresh_scripts.CUDA_ALONE, cache=cache))
    if bench.data.scale >= 1:
        row.errors += [f"{name}: XᵀWX ran on the CPU" for name, routes in fits.routes.items() if routes != {"gpu"}]
    fits.compare_with_the_cpu()

    ours, forced, uncached, bare, warm = (row.timings[n].seconds for n in (LIBRARY, _FORCED, _UNCACHED, _BARE, _WARM))
    whole = statistics.median(fits.to_the_exit[_UNCACHED]) - statistics.median(fits.to_the_exit[LIBRARY])
    row.figures += [
        Figure("over the mode gpu", ours / forced, at_most=1.2),
        Figure("over CUDA's start and a warm fit", ours / (bare + warm), at_most=1.4),
        Figure("more with no cached kernels", uncached - ours, " s", at_most=0.3),
        Figure("the same up to the process's end", whole, " s"),
    ]


def _narrow_row(bench: Bench, row: Row, folder: Path, copies: int, columns: int) -> None:
    _with_default_settings(_loop_fits(bench, row, folder, copies, columns))


def _table_row(bench: Bench, row: Row, folder: Path, copies: int) -> None:
    block = insurance.table(_TABLE_BLOCK_ROWS)
    counts = insurance.counts_for(block)
    block.to_pickle(folder / "block.pickle")
    np.save(folder / "counts.npy", counts)
    np.save(folder / "penalty.npy", insurance.penalty_for(len(block)))
    check = partial(insurance.check_optimum, block, counts)
    _with_default_settings(_Fits(row, fresh_scripts.GLM_OF_A_TABLE, folder, copies, check))


def _loop_fits(bench: Bench, row: Row, folder: Path, copies: int, columns: int) -> _Fits:
    [block] = bench.data.arrays((_BLOCK_ROWS, columns))
    counts = counts_for(block)
    np.save(folder / "block.npy", block)
    np.save(folder / "counts.npy", counts)
    return _Fits(row, fresh_scripts.README_LOOP, folder, copies, checks.poisson_optimum(block, counts))


def _with_default_settings(fits: _Fits) -> None:
    for cache in fits.caches:
        fits.run(_UNCACHED, cache)
        fits.run(LIBRARY, cache, fits=3)
    fits.compare_with_the_cpu()


def _run(script: str, *arguments: object, cache: Path, mode: str = "auto") -> Any:
    """As a user would run it: with none of the variables that the benchmarks set for themselves."""
    environment = {name: value for name, value in os.environ.items() if "GPU_LINALG_" not in name}
    # NVRTC has a cache of its own.
    environment |= {"XDG_CACHE_HOME": str(cache), "CUDA_CACHE_PATH": str(cache / "cuda"), "GPU_LINALG_MODE": mode}
    command, checkout = [sys.executable, "-c", script, *map(str, arguments)], Path(gl.__file__).parents[1]
    ended = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise ChildProcessError(f"the script ended with status {ended.returncode}: {ended.stderr.strip()[-300:]}")
    return json.loads(ended.stdout)
