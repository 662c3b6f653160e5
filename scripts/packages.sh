# shellcheck shell=bash
# Sourced by the other scripts: the system packages that they need, by Debian's names.

FABRIC_PACKAGES=(libfabric-dev libucx-dev libopenmpi-dev openmpi-bin libclang-dev build-essential pkg-config)
TEST_PACKAGES=(libmpich-dev mpich libpmix2 slurmd slurmctld slurm-client iproute2 nftables chromium valgrind)

# Installs those that are missing. Without apt it names them and goes on, since they may be
# there under other names.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This needs what Debian calls: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        as_root=(sudo)
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}
