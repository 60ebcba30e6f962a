#!/bin/sh
# Installs the programs that the tests start, if they are missing. Where it cannot, it names them.
set -eu
. scripts/apt.sh
PATH=$PATH:/usr/sbin:/sbin:/usr/libexec

has_compiler() {
    echo '#include <dlfcn.h>' | works cc -E -
}

can_build_mysql_driver() {
    works .venv/bin/python -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' &&
        { works pkg-config --exists libmariadb || works pkg-config --exists mysqlclient; }
}

has_playwrights_chromium() {
    works .venv/bin/python -c '
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    os.stat(playwright.chromium.executable_path)'
}

has_chromium() {
    [ -n "${CHROMIUM:-}" ] || has chromium || has google-chrome || has_playwrights_chromium
}

needed=
has curl || needed="$needed curl"
has pgbouncer || needed="$needed pgbouncer"
has_compiler || needed="$needed gcc libc6-dev"
if ! has_chromium; then
    # Ubuntu's package only installs a snap, which cannot run in a container.
    if works grep -E '^ID(_LIKE)?=.*ubuntu' /etc/os-release && can_install; then
        .venv/bin/playwright install --with-deps chromium
    else
        needed="$needed chromium"
    fi
fi

# The tests that need one of these are skipped without it.
wanted=
has redis-server || wanted="$wanted redis-server"
has mariadbd || wanted="$wanted mariadb-server-core mariadb-client-core"
can_build_mysql_driver || wanted="$wanted libmariadb-dev pkg-config python3-dev"
ldconfig -p 2>/dev/null | grep -q libnss_wrapper || wanted="$wanted libnss-wrapper"
[ -n "$(fc-list :lang=ko 2>/dev/null)" ] || wanted="$wanted fontconfig fonts-noto-cjk"

if [ -n "$needed" ] || { [ -n "$wanted" ] && can_install; }; then
    require $needed $wanted
elif [ -n "$wanted" ]; then
    echo "Some tests will be skipped. $(how_to_install $wanted)" >&2
fi
