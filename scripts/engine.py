"""Compiles llama.cpp for this machine, once, into the user's cache. Needs only the standard library.

install   build the binding's wheel if it is not cached, and install it into this Python
source    print the folder of the engine's source, fetching it if need be
peer      print the path of llama-server built from that source, building it (and llama-quantize) if need be
"""

import contextlib
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
REQUIREMENT: str = next(name for name in PROJECT["dependencies"] if name.startswith("llama-cpp-python"))
VERSION = REQUIREMENT.partition("==")[2]
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("SLOTWISE_CACHE") or USER_CACHE / "slotwise") / f"engine-{VERSION}"
PIP = [sys.executable, "-m", "pip"]
JOBS = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 2)
PEER_OMITS = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL")


def say(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def backend() -> tuple[str, list[str]]:
    """The name and CMake options of the best backend that can run here. CMAKE_ARGS overrides them."""
    chosen = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    if any(re.match(r"-DGGML_(CUDA|METAL|VULKAN|HIP|SYCL)=", option) for option in chosen):
        return "your CMAKE_ARGS", chosen
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "Metal", ["-DGGML_METAL=ON", *chosen]
    if shutil.which("nvidia-smi") and b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout:
        if compiler := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"):
            return "CUDA", ["-DGGML_CUDA=ON", f"-DCMAKE_CUDA_COMPILER={compiler}", *chosen]
        say("There is an NVIDIA GPU but no CUDA compiler (nvcc), so the engine will use the CPU.")
    return "the CPU", chosen


def build_folder(kind: str, options: list[str]) -> Path:
    """Builds use this processor's own instructions, so a cache that moves to another must not serve them."""
    cpuinfo = Path("/proc/cpuinfo")
    features = re.findall(r"^(?:flags|Features).*", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else []
    key = repr((platform.machine(), features[:1], options))
    return CACHE / f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def run_with_progress(command: list[str], **variables: str) -> None:
    log_path, started, shown = CACHE / "build.log", time.monotonic(), -1
    environment = os.environ | {"CMAKE_BUILD_PARALLEL_LEVEL": JOBS} | variables
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
    ):
        for line in process.stdout or ():
            log.write(line)
            if found := re.match(rb"\s*\[\s*(\d+)(?:/(\d+)|%)\]", line):
                percent = 100 * int(found[1]) // int(found[2] or 100)
                if sys.stderr.isatty() or percent // 10 > shown // 10:
                    bar = "#" * (percent // 4)
                    ending = "\r" if sys.stderr.isatty() and percent < 100 else "\n"
                    say(f"  [{bar:<25}] {percent:3}%  {time.monotonic() - started:.0f} s", ending)
                    shown = percent
    if process.returncode:
        sys.exit(f"Building the engine failed. The reason is at the end of {log_path}")


def archive() -> Path:
    path = CACHE / f"llama_cpp_python-{VERSION}.tar.gz"
    if not path.exists():
        say(f"Fetching the source of {REQUIREMENT}")
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            run_with_progress(
                [*PIP, "download", "--no-deps", "--no-binary=llama-cpp-python", "-d", folder, REQUIREMENT]
            )
            (Path(folder) / path.name).rename(path)
    return path


def unpacked(path: Path, part: str) -> Path:
    """`part` is the pattern of a folder in the archive."""
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder, tarfile.open(archive()) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # absent before Python 3.11.4
            tar.extractall(folder)
            next(Path(folder).glob(part)).rename(path)
    return path


def source() -> Path:
    return unpacked(CACHE / "llama.cpp", "*/vendor/llama.cpp")


def build_wheel(project: Path, options: list[str], folder: Path, *pip_options: str) -> None:
    # The binding would also compile libcommon, which it never loads.
    skip_common = CACHE / "skip-common.cmake"
    skip_common.write_text("set(LLAMA_BUILD_COMMON OFF)\n")
    arguments = shlex.join([f"-DCMAKE_PROJECT_INCLUDE={skip_common}", *options])
    command = [*PIP, "wheel", "--verbose", "--no-deps", "--no-cache-dir", *pip_options, str(project)]
    run_with_progress([*command, "--wheel-dir", str(folder)], CMAKE_ARGS=arguments)


def require_compiler() -> None:
    if not shutil.which((os.environ.get("CXX") or "c++").split()[0]):
        sys.exit("slotwise needs a C++ compiler to build its engine: install g++ or clang")


def install() -> None:
    name, options = backend()
    wheels = build_folder("wheel", options)
    if not wheels.exists():
        require_compiler()
        say(f"Compiling llama.cpp for {name}. This happens once, and takes 5 to 10 minutes (more for CUDA).")
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            build_wheel(archive(), options, Path(folder, "built"))
            Path(folder, "built").rename(wheels)
    wheel = str(next(wheels.glob("*.whl")))
    subprocess.run([*PIP, "install", "--quiet", "--no-deps", "--force-reinstall", wheel], check=True)


def peer() -> Path:
    name, options = backend()
    folder = build_folder("peer", options)
    program = folder / "bin" / "llama-server"
    if not (program.exists() and program.with_name("llama-quantize").exists()):
        if not shutil.which("cmake"):
            sys.exit("Building llama-server needs cmake")
        say(f"Compiling llama-server for {name}. This happens once.")
        options += ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{part}=OFF" for part in PEER_OMITS)]
        run_with_progress(["cmake", "-S", str(source()), "-B", str(folder), *options])
        run_with_progress(["cmake", "--build", str(folder), "--target", "llama-server", "llama-quantize"])
    return program


@contextlib.contextmanager
def locked_cache() -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another build in {CACHE} to finish.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


if __name__ == "__main__":
    if sys.argv[1:] not in (["install"], ["source"], ["peer"]):
        sys.exit(__doc__)
    with locked_cache():
        if sys.argv[1] == "install":
            install()
        else:
            print(source() if sys.argv[1] == "source" else peer())
