"""Prints the path of a Prometheus for the tests, and puts one in the user's cache if there is none.

SLOTWISE_PROMETHEUS names a Prometheus of your own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("SLOTWISE_CACHE") or USER_CACHE / "slotwise") / "prometheus"


def find() -> str | None:
    if chosen := os.environ.get("SLOTWISE_PROMETHEUS"):
        return shutil.which(chosen) or sys.exit(f"SLOTWISE_PROMETHEUS: {chosen} is not a program")
    return shutil.which("prometheus") or shutil.which("prometheus", path=CACHE)


def succeeds(folder: Path, *command: str | Path) -> bool:
    if not shutil.which(command[0]):
        return False
    print("Getting Prometheus:", *command, file=sys.stderr, flush=True)
    return subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode == 0


def from_debian(folder: Path) -> Path | None:
    """Unpacks the package, since installing it needs root and starts a service."""
    download = ("apt-get", "-qq", "download", "prometheus")
    if not succeeds(folder, *download) and not (succeeds(folder, "apt-get", "update") and succeeds(folder, *download)):
        return None
    unpacked = succeeds(folder, "dpkg-deb", "--extract", next(folder.glob("*.deb")), "debian")
    return folder / "debian/usr/bin/prometheus" if unpacked else None


def from_conda_forge(folder: Path) -> Path | None:
    recipe = ("create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge", "-p", str(folder / "conda"))
    made = any(succeeds(folder, manager, *recipe, "prometheus") for manager in ("micromamba", "mamba", "conda"))
    return folder / "conda/bin/prometheus" if made else None


def fetch() -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if program := from_debian(Path(folder)) or from_conda_forge(Path(folder)):
            return program.replace(CACHE / "prometheus")
    sys.exit(
        "The monitoring tests need Prometheus: install it (as with `brew install prometheus`), "
        "or set SLOTWISE_PROMETHEUS to its path"
    )


if __name__ == "__main__":
    print(find() or fetch())
