#!/bin/sh
# Installs what the tests of the MySQL provider need: MariaDB's programs, with no system-wide server, and the
# tools that build its Python driver. Where it cannot, it says so, and those tests are skipped.
set -eu
PATH=$PATH:/usr/sbin:/usr/libexec

works() {
    "$@" >/dev/null 2>&1
}

has_python_headers() {
    works .venv/bin/python -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}

if works command -v mariadbd && works command -v cc && has_python_headers &&
    { works pkg-config --exists libmariadb || works pkg-config --exists mysqlclient; }; then
    exit
fi

packages="mariadb-server-core mariadb-client-core gcc libc6-dev libmariadb-dev pkg-config python3-dev"
sudo=sudo
[ "$(id -u)" -ne 0 ] || sudo=
if works command -v apt-get &&
    { [ -z "$sudo" ] || works sudo -n true || { works command -v sudo && [ -t 0 ]; }; }; then
    echo "Installing $packages"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade $packages
else
    echo "The MariaDB tests will be skipped. They need these Debian packages, or their like: $packages" >&2
fi
