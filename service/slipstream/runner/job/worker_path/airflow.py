"""Answers `import airflow` in a new interpreter that takes over a task's `sys.path`, as joblib's workers do.

The task itself never gets here, since the import hook comes first.
"""

import sys
from importlib import import_module

from slipstream import compat

compat.install()
del sys.modules[__name__]
import_module(__name__)  # the importer returns whatever `sys.modules` then has under this name
