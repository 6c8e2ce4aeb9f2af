"""Prints the path of a Chromium for the UI's tests, and installs one if there is none.

SLOTWISE_BROWSER names a browser of your own.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
PLAYWRIGHT = [[sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]]
SYSTEM = {
    "apt-get": [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", "chromium"]],
    "dnf": [["dnf", "install", "-y", "chromium"]],
}


def find() -> str | None:
    if chosen := os.environ.get("SLOTWISE_BROWSER"):
        return shutil.which(chosen) or sys.exit(f"SLOTWISE_BROWSER: {chosen} is not a program")
    if installed := next(filter(None, map(shutil.which, NAMES)), None):
        return installed
    with sync_playwright() as playwright:
        downloaded = playwright.chromium.executable_path
    return downloaded if Path(downloaded).exists() else None


def install() -> str:
    """Root is usually a container, which lacks the libraries that only the system's package brings."""
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    recipes = [commands for manager, commands in SYSTEM.items() if as_root and shutil.which(manager)]
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for commands in [*recipes, PLAYWRIGHT]:
        for command in commands:
            print("Getting a browser:", *command, file=sys.stderr, flush=True)
            subprocess.run(command, stdout=sys.stderr, env=environment, check=False)
        if path := find():
            return path
    sys.exit("The UI's tests need Chromium: install it, or set SLOTWISE_BROWSER to its path")


if __name__ == "__main__":
    print(find() or install())
