"""Compiles the C sources. Where that fails, the package is built without their libraries, and works all the same."""

import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FLAGS = ("-std=c11", "-O3", "-shared", "-fPIC", "-pthread")


class NativeLibrariesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if sys.platform != "linux":  # macOS has no CUDA, and Windows no POSIX threads
            return
        files = runpy.run_path(str(Path(self.root, "gpu_linalg/_backends/native_files.py")))
        for name in files["STAGING"], files["LOOPS"]:
            sources = [file for file in files["files_of"](name) if file.suffix == ".c"]
            in_place = files["library_path"](name)
            if version == "editable":
                self._compile(sources, in_place)
            elif self._compile(sources, library := Path(self._scratch.name, in_place.name)):
                build_data["force_include"][str(library)] = in_place.relative_to(self.root).as_posix()
                # It uses nothing of Python's, so one wheel serves every version.
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self, sources: list[Path], library: Path) -> bool:
        try:
            compiler = shlex.split(os.environ.get("CC") or "cc")
            subprocess.run([*compiler, *FLAGS, "-o", str(library), *map(str, sources), "-lm"], check=True)
            library.stat()  # a stub for a compiler, such as `true`, makes none
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            names = ", ".join(source.name for source in sources)
            self.app.display_warning(f"Could not compile {names}, so slower Python will do that work: {error}")
            return False
        return True
