import subprocess
import sys

import pytest

from slipstream.common.tracebacks import with_lines_only_of

SECRET = "hunter2"


@pytest.mark.parametrize(
    "module",
    [
        f"PASSWORD = '{SECRET}' + 1",
        f"PASSWORD = '{SECRET}",
        f"PASSWORD = dict(a='{SECRET}',\n    **1,\n)",
        f"PASSWORD = '{SECRET}' is 1\nraise KeyError",
        f"import configparser\nconfigparser.ConfigParser().read_string('    password = {SECRET}')",
        f"try:\n    int('{SECRET}')\nexcept ValueError as error:\n    raise ExceptionGroup('all', [error])",
        f"import faulthandler\nfaulthandler.dump_traceback()\nprint('    {SECRET}', file=__import__('sys').stderr)\n1 / 0",
    ],
)
def test_only_the_dag_files_own_lines_stay(tmp_path, module):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/sales.py").write_text(module)
    (dag_file := tmp_path / "sales.py").write_text("import lib.sales  # own line")
    whole = subprocess.run([sys.executable, dag_file], capture_output=True, text=True).stderr
    shown = with_lines_only_of(str(dag_file), whole)
    assert SECRET in whole and SECRET not in shown
    assert "# own line" in shown and f'File "{tmp_path}/lib/sales.py", line ' in shown
