"""Builds wheels of slotwise and its engine into dist/, for Linux machines that have no compiler: `make wheels`."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from scripts import engine

ROOT = Path(__file__).parent.parent
DIST = ROOT / "dist"
CMAKE_OPTIONS = [
    # One CPU library for each generation of processor. slots/llama/binding/native.py has the engine choose one.
    "-DGGML_NATIVE=OFF",
    "-DGGML_BACKEND_DL=ON",
    "-DGGML_CPU_ALL_VARIANTS=ON",
    # They are installed as programs are, and must lie beside the other libraries.
    "-DCMAKE_INSTALL_BINDIR=llama_cpp/lib",
    "-DCMAKE_INSTALL_RPATH=$ORIGIN",
    # A wheel holds no links, so each version suffix would be another copy of a library.
    "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",
]
PIP_OPTIONS = [
    "--config-settings=build-dir=build",  # kept, so that a later run compiles nothing twice
    "--config-settings=wheel.exclude=/lib;/lib64;/include",  # CMake's copies, outside the package
]


def run(*command: str | Path) -> None:
    """A module of this Python, with its programs on the path. Its output shows only if it fails."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run([sys.executable, "-m", *command], env=os.environ | {"PATH": path}, capture_output=True)
    if done.returncode:
        sys.exit(f"{(done.stdout + done.stderr).decode(errors='replace')}\n{command[0]} failed")


def build_slotwise(folder: Path) -> None:
    engine.say("Compiling slotwise's kernels.")
    run("build", "--outdir", folder, ROOT)  # by way of a source archive, which leaves out what earlier builds left
    with zipfile.ZipFile(next(folder.glob("slotwise-*.whl"))) as wheel:
        if not any(name.endswith(".so") for name in wheel.namelist()):
            sys.exit("The kernels did not compile. To see why: pip wheel -v --no-deps .")


def build_engine(folder: Path) -> None:
    engine.say("Compiling llama.cpp for every generation of processor. The first time takes 10 to 25 minutes.")
    engine.build_wheel(engine.unpacked(engine.CACHE / "portable", "*"), CMAKE_OPTIONS, folder, *PIP_OPTIONS)


def main() -> None:
    if sys.platform != "linux":
        sys.exit("Portable wheels are built on Linux, for Linux")
    engine.require_compiler()
    with engine.locked_cache(), tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        build_engine(folder)
        build_slotwise(folder)
        for old in (*DIST.glob("slotwise-*.whl"), *DIST.glob("llama_cpp_python-*.whl")):
            old.unlink()  # `pip install dist/*.whl` must find one version of each
        # This bundles libgomp, which comes with the compiler, and names the oldest glibc that will do.
        run("auditwheel", "repair", "--wheel-dir", DIST, *folder.glob("*.whl"))
    print(*sorted(DIST.glob("*.whl")), sep="\n")


if __name__ == "__main__":
    main()
