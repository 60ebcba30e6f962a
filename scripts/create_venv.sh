#!/bin/sh
# Creates .venv, with pip in it, from Python 3.11 or later. One that already works is left alone.
set -eu
. scripts/apt.sh

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 python3.13 python3.12 python3.11 python
    fi
    for candidate; do
        if works "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "$candidate"
            return
        fi
    done
    fail "Python 3.11 or later is needed (tried: $*). Install it, or name it: make PYTHON=/path/to/python3"
}

works .venv/bin/python -m pip --version && exit

if [ -z "${PYTHON:-}" ] && ! has python3 && can_install; then
    apt_install python3 python3-venv
fi
python=$(find_python)
if works "$python" -c 'import ensurepip'; then
    "$python" -m venv .venv
elif works uv --version; then
    uv venv --quiet --seed --allow-existing --python "$python" .venv
else
    # Debian and Ubuntu ship the part of venv that installs pip as a package of its own.
    has apt-get || fail "$python has no ensurepip module. Install it, or install uv."
    require "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    "$python" -m venv .venv
fi
