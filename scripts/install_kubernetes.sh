#!/bin/sh
# Installs etcd with apt, and kube-apiserver and kubectl into the folder $1. Those two are conda-forge's
# builds for x86-64, so other machines also get an emulator.
set -eu
. scripts/apt.sh

packages=
has etcd || packages=etcd-server
if [ "$(uname -m)" != x86_64 ] && ! { has qemu-x86_64 && [ -d /usr/x86_64-linux-gnu/lib ]; }; then
    packages="$packages qemu-user libc6-amd64-cross"
fi
[ -z "$packages" ] || require $packages

micromamba create --yes --quiet --prefix "$1" --platform linux-64 --channel conda-forge \
    --no-deps kubernetes-server=1.34 kubernetes-client=1.34
