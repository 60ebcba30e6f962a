"""The systemd unit in deploy/."""

import shutil
import subprocess

import pytest

from tests.docs.manual import ROOT
from tests.support.server import SLIPSTREAM

UNIT = ROOT / "deploy/slipstream.service"


def test_neither_a_restart_nor_one_tasks_lack_of_memory_ends_the_other_tasks():
    assert {"KillMode=process", "OOMPolicy=continue", "PrivateTmp=no"} <= set(UNIT.read_text().splitlines())


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_finds_no_fault_with_it(tmp_path):
    installed = tmp_path / UNIT.name
    installed.write_text(UNIT.read_text().replace("/opt/slipstream/bin/slipstream", SLIPSTREAM))
    verdict = subprocess.run(["systemd-analyze", "verify", installed], capture_output=True, text=True)
    # A setting that it cannot read is reported, but leaves the exit status at 0.
    assert verdict.returncode == 0 and UNIT.name not in verdict.stderr, verdict.stderr
