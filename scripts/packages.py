"""Installs the system's packages that the tests need.

SIMDe and qemu run the kernels for other processors. The shells try our completion, and systemd checks our unit.
LibreOffice writes and reads CSV files.
"""

import os
import platform
import shutil
import subprocess
import sys


def missing_packages() -> list[str]:
    """By their names in Debian and Ubuntu."""
    has_simde = subprocess.run(["c++", "-E", "-xc++", "-"], input=b"#include <simde/simde-arch.h>", capture_output=True)
    present = {"libsimde-dev": has_simde.returncode == 0}
    present |= {shell: bool(shutil.which(shell)) for shell in ("zsh", "fish")}
    present["libreoffice-calc"] = bool(shutil.which("soffice"))
    if sys.platform == "linux":
        present["systemd"] = bool(shutil.which("systemd-analyze"))
    if platform.machine() not in ("aarch64", "arm64"):
        present["qemu-user"] = bool(shutil.which("qemu-aarch64"))
        present["g++-aarch64-linux-gnu"] = bool(shutil.which("aarch64-linux-gnu-g++"))
    return [package for package, found in present.items() if not found]


if __name__ == "__main__":
    if (packages := missing_packages()) and os.geteuid() == 0 and shutil.which("apt-get"):
        for command in (["update"], ["install", "-y", "--no-install-recommends", *packages]):
            subprocess.run(["apt-get", *command], env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=False)
    if packages := missing_packages():
        sys.exit(f"The tests need these packages: {' '.join(packages)}")
