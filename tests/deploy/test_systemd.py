"""The systemd unit, and the file of flags that it starts slotwise with."""

import configparser
import subprocess
import sys

import pytest

from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from tests.deploy.fleet import DEPLOY

UNIT = (DEPLOY / "slotwise.service").read_text()


def complaints(unit, folder):
    """A misspelt key is only a warning, so the exit status is not enough."""
    (folder / "slotwise.service").write_text(unit.replace("/opt/slotwise", sys.prefix))
    done = subprocess.run(["systemd-analyze", "verify", folder / "slotwise.service"], capture_output=True, text=True)
    return done.returncode, [line for line in done.stderr.splitlines() if "slotwise" in line]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has systemd")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    assert complaints(UNIT, tmp_path) == (0, [])
    assert "Restrat" in complaints(UNIT.replace("Restart=", "Restrat="), tmp_path)[1][0]


def test_the_service_has_time_to_stop():
    unit = configparser.ConfigParser()
    unit.read_string(UNIT.replace("/etc", str(DEPLOY)))
    settings = parse_settings(unit["Service"]["ExecStart"].split()[1:], {}, Settings)
    assert settings.cache_dir and not settings.warnings
    assert settings.shutdown_timeout + 65 < int(unit["Service"]["TimeoutStopSec"])  # 65 s to save the cache
