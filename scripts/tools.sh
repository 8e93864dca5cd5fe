# shellcheck shell=bash
# Sourced by the other scripts: installs missing tools on Debian. What does not come from apt goes
# into a cache that all checkouts share.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/guestd-dev
export PATH=$cache/tools/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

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

need_rust() {
    command -v cc >/dev/null || need_packages build-essential
    command -v cargo >/dev/null && return
    need_packages ca-certificates curl
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
}

# The llvm-profdata of rustc's own LLVM: rustup's, or without rustup Debian's.
need_profdata() {
    local major
    major=$(rustc -vV | sed -nE 's/^LLVM version: ([0-9]+).*/\1/p')
    PATH=$(rustc --print target-libdir)/../bin:/usr/lib/llvm-$major/bin:$PATH
    llvm-profdata --version 2>/dev/null | grep -q "version $major\." ||
        rustup component add llvm-tools >&2 || need_packages "llvm-$major"
}

# from_conda DIRECTORY_NAME PACKAGE
from_conda() {
    [[ ! -d $cache/conda/$1/bin ]] || return 0
    command -v micromamba >/dev/null || {
        echo "$2 is missing; install micromamba so that it can be fetched" >&2
        return 1
    }
    micromamba create --quiet --yes --prefix "$cache/conda/$1" --channel conda-forge "$2"
}

# need_conda NAME: a program from conda-forge.
need_conda() {
    command -v "$1" >/dev/null && return
    from_conda "$1" "$1"
    mkdir -p "$cache/tools/bin"
    ln -sf "$cache/conda/$1/bin/$1" "$cache/tools/bin/"
}

# What guests may have: the system's Node, the oldest that guestd supports, the first line that
# strips TypeScript's types, and the latest.
need_node_versions() {
    [[ -x /usr/bin/node || -x /usr/local/bin/node ]] || need_packages nodejs
    from_conda node-26 nodejs=26
    from_conda node-18.19 nodejs=18.19
    from_conda node-22 'nodejs>=22.18,<23'
}

# need_python REQUIREMENT...: programs and libraries from PyPI, in one virtual environment.
need_python() {
    [[ -x $cache/python/bin/pip ]] || {
        need_packages python3-venv
        /usr/bin/python3 -m venv "$cache/python"
    }
    "$cache/python/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$cache/python/bin:$PATH
}

# need_npm DIRECTORY: what its package.json lists, and the Node that it asks for.
need_npm() {
    need_node_versions
    PATH=$cache/conda/node-26/bin:$PATH
    npm install --prefix "$1" --silent --no-audit --no-fund --no-package-lock --engine-strict
}

need_image_tools() {
    need_packages cpio debhelper debian-archive-keyring e2fsprogs fakeroot fdisk mmdebstrap \
        qemu-system-x86 uidmap
    command -v qemu-img >/dev/null || need_packages qemu-utils
}

need_vm_tools() {
    need_image_tools
    need_crate vhost-device-vsock 0.4.0
    need_conda grpcurl
}

# need_unpacked DEBIAN_PACKAGE PROGRAM_PATH: a daemon to run privately. Installing its package
# would also start it as a service.
need_unpacked() {
    local unpacked=$cache/unpacked/$1
    [[ -x $unpacked/$2 ]] || (
        mkdir -p "$unpacked" && cd "$unpacked" || exit
        apt-get -qq download "$1" 2>/dev/null || { as_root apt-get -qq update && apt-get -qq download "$1"; }
        dpkg-deb --extract ./*.deb .
    )
    mkdir -p "$cache/tools/bin"
    ln -sf "$unpacked/$2" "$cache/tools/bin/"
}
