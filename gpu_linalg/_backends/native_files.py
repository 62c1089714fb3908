"""Where the C sources and their libraries lie. The package's build runs this file alone, without NumPy."""

import zlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

STAGING, LOOPS = "staging", "loops"
_PATTERNS = {STAGING: ("_backends/device/*.c",), LOOPS: ("_backends/host/*.[ch]", "_ops/*.h", "_ops/*/*.c")}


def files_of(library: str) -> list[Path]:
    return [file for pattern in _PATTERNS[library] for file in sorted(PACKAGE.glob(pattern))]


def library_path(library: str) -> Path:
    """Named after the sources' contents, so that a checkout never loads what an earlier commit built."""
    contents = b"".join(file.read_bytes() for file in files_of(library))
    return PACKAGE / "_backends" / f"{library}.{zlib.crc32(contents):08x}.so"
