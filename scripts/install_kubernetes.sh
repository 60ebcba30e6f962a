#!/bin/sh
# Installs etcd with apt, and kube-apiserver and kubectl into the folder $1. Those two are conda-forge's
# builds for x86-64, so other machines also get an emulator.
set -eu

packages=
command -v etcd >/dev/null || packages=etcd-server
if [ "$(uname -m)" != x86_64 ] && ! { command -v qemu-x86_64 >/dev/null && [ -d /usr/x86_64-linux-gnu/lib ]; }; then
    packages="$packages qemu-user libc6-amd64-cross"
fi
if [ -n "$packages" ]; then
    sudo=sudo
    [ "$(id -u)" -ne 0 ] || sudo=
    echo "Installing $packages"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade $packages
fi

micromamba create --yes --quiet --prefix "$1" --platform linux-64 --channel conda-forge \
    --no-deps kubernetes-server=1.34 kubernetes-client=1.34
