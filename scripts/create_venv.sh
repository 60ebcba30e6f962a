#!/bin/sh
# Creates .venv, with pip in it, from Python 3.11 or later. One that already works is left alone.
set -eu

fail() {
    echo "$1" >&2
    exit 1
}

works() {
    "$@" >/dev/null 2>&1
}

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

# Debian and Ubuntu ship the part of venv that installs pip as a package of its own.
install_venv_package() {
    package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    works command -v apt-get || fail "$python has no ensurepip module. Install it, or install uv."
    sudo=sudo
    [ "$(id -u)" -ne 0 ] || sudo=
    install="$sudo apt-get update && $sudo apt-get install -y $package"
    if [ -z "$sudo" ] || works sudo -n true || { works command -v sudo && [ -t 0 ]; }; then
        echo "Installing $package"
        sh -c "$install" && return
    fi
    fail "Python's venv module is not installed. Install it with \`${install# }\`."
}

works .venv/bin/python -m pip --version && exit

python=$(find_python)
if works "$python" -c 'import ensurepip'; then
    "$python" -m venv .venv
elif works uv --version; then
    uv venv --quiet --seed --allow-existing --python "$python" .venv
else
    install_venv_package
    "$python" -m venv .venv
fi
