"""Prints the path of a browser for the UI's tests, and installs one if there is none.

The argument is `chromium`, the default, or `firefox`. SLOTWISE_BROWSER and SLOTWISE_FIREFOX name your own.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

VARIABLES = {"chromium": "SLOTWISE_BROWSER", "firefox": "SLOTWISE_FIREFOX"}
NAMES = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "firefox": ("firefox-esr", "firefox", "/Applications/Firefox.app/Contents/MacOS/firefox"),
}
PLAYWRIGHT = [[sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]]


def find(browser: str) -> str | None:
    if chosen := os.environ.get(VARIABLES[browser]):
        return shutil.which(chosen) or sys.exit(f"{VARIABLES[browser]}: {chosen} is not a program")
    installed = next(filter(None, map(shutil.which, NAMES[browser])), None)
    if installed or browser != "chromium":
        return installed
    with sync_playwright() as playwright:
        downloaded = playwright.chromium.executable_path
    return downloaded if Path(downloaded).exists() else None


def recipes(browser: str) -> list[list[list[str]]]:
    """Root is usually a container, which lacks the libraries that only the system's package brings."""
    system = {
        "apt-get": [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", NAMES[browser][0]]],
        "dnf": [["dnf", "install", "-y", browser]],
    }
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    usable = [commands for manager, commands in system.items() if as_root and shutil.which(manager)]
    return [*usable, PLAYWRIGHT] if browser == "chromium" else usable


def install(browser: str) -> str:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for commands in recipes(browser):
        for command in commands:
            print("Getting a browser:", *command, file=sys.stderr, flush=True)
            subprocess.run(command, stdout=sys.stderr, env=environment, check=False)
        if path := find(browser):
            return path
    sys.exit(f"The UI's tests need {browser.title()}: install it, or set {VARIABLES[browser]} to its path")


if __name__ == "__main__":
    wanted = sys.argv[1] if sys.argv[1:] else "chromium"
    if wanted not in NAMES:
        sys.exit(f"The browser must be {' or '.join(NAMES)}, not {wanted}")
    print(find(wanted) or install(wanted))
