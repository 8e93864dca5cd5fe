# shellcheck shell=bash
# Sourced by the other scripts: installs missing tools on Debian. What does not come from apt goes
# into a cache that all checkouts share.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/guestd-dev
export PATH=$cache/tools/bin:$PATH:/usr/sbin:/sbin

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need_packages DEBIAN_PACKAGE...
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "installing ${missing[*]}" >&2
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install --no-install-recommends "${missing[@]}" >/dev/null
}

# need_crate NAME VERSION: a program from `cargo install`, lightly optimised to build quickly.
need_crate() {
    command -v "$1" >/dev/null ||
        CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_LTO=off \
            cargo install --quiet --locked --root "$cache/tools" "$1@$2"
}

# need_conda NAME: a program from conda-forge.
need_conda() {
    command -v "$1" >/dev/null && return
    command -v micromamba >/dev/null || {
        echo "$1 is missing; put it on PATH, or install micromamba so that it can be fetched" >&2
        return 1
    }
    micromamba create --quiet --yes --prefix "$cache/conda/$1" --channel conda-forge "$1"
    mkdir -p "$cache/tools/bin"
    ln -sf "$cache/conda/$1/bin/$1" "$cache/tools/bin/"
}

need_vm_tools() {
    need_packages debian-archive-keyring e2fsprogs fakeroot fdisk mmdebstrap qemu-system-x86 uidmap
    command -v qemu-img >/dev/null || need_packages qemu-utils
    need_crate vhost-device-vsock 0.3.0
    need_conda grpcurl
}
