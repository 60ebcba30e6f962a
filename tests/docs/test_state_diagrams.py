import subprocess
import sys

from tests.docs.manual import ROOT


def test_the_manual_has_the_diagrams_of_the_present_table():
    drawn = subprocess.check_output([sys.executable, ROOT / "scripts/print_state_diagrams.py"], text=True)
    assert "running --> up_for_retry: outcome" in drawn
    assert drawn in (ROOT / "docs/architecture.md").read_text()
