# What the scripts that install system packages share. They read this file with `.`.

works() {
    "$@" >/dev/null 2>&1
}

has() {
    works command -v "$1"
}

sudo="sudo "
[ "$(id -u)" -ne 0 ] || sudo=

# sudo may ask for a password only if somebody is there to give it.
can_install() {
    has apt-get && { [ -z "$sudo" ] || works sudo -n true || { has sudo && [ -t 0 ]; }; }
}

apt_install() {
    echo "Installing $*" >&2
    $sudo apt-get update -qq >&2 &&
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade "$@" >&2
}

how_to_install() {
    if has apt-get; then
        echo "Have this run: ${sudo}apt-get update && ${sudo}apt-get install -y $*"
    else
        echo "Install your system's like of these Debian packages: $*"
    fi
}

fail() {
    echo "$*" >&2
    exit 1
}

require() {
    { can_install && apt_install "$@"; } || fail "Some programs are missing. $(how_to_install "$@")"
}
