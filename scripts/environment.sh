# shellcheck shell=sh
# Sourced from the checkout's top folder. Makes or updates a virtual environment, and sets $venv to it.

prepare_environment() { # demo|test
    venv=${SGPU_VENV:-$PWD/.venv}
    wanted="$1 $PWD $(cat pyproject.toml constraints.txt | cksum)"
    case $(cat "$venv/.prepared" 2>/dev/null) in "$wanted" | "test ${wanted#* }") return ;; esac

    # The system's Python comes first: the tests run sgpu as other users, who cannot enter a home folder.
    for python in ${PYTHON:-/usr/bin/python3 python3 python3.13 python3.12 python3.11} ''; do
        "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    [ -n "$python" ] || { echo "Python 3.11 or later, with venv, is needed; name it in PYTHON" >&2; exit 2; }
    echo "Installing into $venv ..." >&2
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
    if [ "$1" = test ]; then package='.[test]'; else package='.[web]'; fi
    "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint constraints.txt --editable "$package"
    echo "$wanted" >"$venv/.prepared"
}
