#!/usr/bin/env bash
# Shared by the scripts beside it, which ./dev runs from the repository's root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# The Debian mirror that this machine's apt uses.
debian_mirror() {
    # shellcheck disable=SC2016 # The format is apt's.
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . ||
        { echo "apt knows no Debian mirror. On Debian, run: apt-get update" >&2 && return 1; }
}

# debian_tree SUITE DIRECTORY makes a minimal Debian that reaches its mirror as this machine does.
debian_tree() {
    local mirror
    [[ -d $2 ]] && return
    mirror=$(debian_mirror)
    rm -rf --one-file-system "$2.new"
    mkdir -p "$2.new"
    unshare --mount debootstrap --variant=minbase "$1" "$2.new" "$mirror" >"$2.log" ||
        { tail "$2.log" && return 1; }
    apt-config dump | grep -E '^Acquire::https?::Proxy' >"$2.new/etc/apt/apt.conf.d/proxy" || true
    echo force-unsafe-io >"$2.new/etc/dpkg/dpkg.cfg.d/no-sync"
    rm -f "$2".new/var/cache/apt/archives/*.deb
    mv "$2.new" "$2"
}

# in_tree DIRECTORY COMMAND... The tree becomes the root of a mount namespace, since a process under
# chroot may not make a user namespace.
in_tree() {
    cp /etc/{resolv.conf,hosts} "$1/etc"
    # shellcheck disable=SC2016 # The inner shell expands these.
    env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
        unshare --mount --pid --fork --kill-child bash -ec '
        mount --bind "$0" "$0" && cd "$0"
        mount -t proc proc proc && mount --rbind /dev dev && mount --rbind /sys sys
        pivot_root . mnt && hash -r && umount --lazy /mnt
        "$@"; exit' "$(realpath "$1")" "${@:2}"
}

# build_quickly DIRECTORY TARGET [CMAKE-FLAGS] does not optimise, since nothing here is timed.
build_quickly() {
    cmake -B "$1" --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O0 \
        -DYETT_WERROR=ON -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "${@:3}" >/dev/null
    echo "Building in $1/"
    cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$2" -- -k
}
