import os
import sys

import dateutil.tz  # noqa: F401  (it adds a finder to sys.meta_path that must outlast each test)
import pytest

from slipstream import compat
from slipstream.sdk.runtime import channel
from tests.sdk.rig import MODULE, Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    monkeypatch.setattr(channel, "_channel", rig)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    compat.install()
    yield rig
    for name in [name for name in sys.modules if name.partition(".")[0] in ("airflow", MODULE)]:
        del sys.modules[name]
    for name in [name for name in os.environ if name.startswith("AIRFLOW_CTX_")]:
        del os.environ[name]
