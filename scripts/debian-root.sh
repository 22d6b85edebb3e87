# shellcheck shell=sh
# Sourced. Keeps another Debian release in a folder, with Slurm's packages, and runs commands in it. Needs root.

make_root() { # SUITE FOLDER [OPTION_OF_DEBOOTSTRAP]
    [ ! -e "$2/usr/sbin/policy-rc.d" ] || return 0
    # shellcheck disable=SC2016 # apt expands this, not the shell
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
    [ -n "$mirror" ] || { echo "$0: apt knows no Debian mirror; run apt-get update" >&2; exit 2; }
    # An older debootstrap has no script for a newer release, but they are all sid's.
    debootstrap --variant=minbase ${3:+"$3"} "$1" "$2" "$mirror" /usr/share/debootstrap/scripts/sid
    printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$2/usr/sbin/policy-rc.d"
    cp /etc/hosts "$2/etc/hosts"
}

prepare_root() { # SUITE FOLDER [PACKAGE...]
    make_root "$1" "$2"
    root=$2
    shift 2
    if [ ! -e "$root/.ready" ]; then
        in_root "$root" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            slurmctld slurmd slurm-client slurmdbd munge mariadb-server python3-venv ca-certificates procps "$@"
        cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
        touch "$root/.ready"
    fi

    # With MariaDB 11.8.9's client library, every query of slurmdbd's fails ("maximum allowed number of columns (=0)").
    for library in /usr/lib/*/libmariadb.so.3; do
        [ ! -e "$library" ] || cp "$library" "$root/usr/local/lib/"
    done
    ldconfig -r "$root"
}

# The command sees the current folder as /checkout. The mounts have a namespace of their own, so none outlasts it.
in_root() { # FOLDER COMMAND...
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --mount sh -euc '
        mount --bind "$1" "$1"
        for folder in proc sys dev; do mount --rbind "/$folder" "$1/$folder"; done
        mkdir -p "$1/checkout"
        mount --bind . "$1/checkout"
        exec chroot "$@"' sh "$@"
}
