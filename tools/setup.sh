# Sourced by tools/run and tools/test: `set_up EXTRA [PIP_OPTION...]` installs the checkout into
# .venv with that extra, and leaves the shell in the checkout with the environment on its PATH.
# PYTHON chooses the interpreter.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv
python=${PYTHON:-python3}

say() { printf 'vknorm: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

# Prints the Debian packages that the build needs and this machine lacks.
missing_packages() {
    local compiler=${CXX:-c++}
    has "${compiler%% *}" || echo g++
    if ! has "$python"; then
        echo python3 python3-venv python3-dev
        return
    fi
    "$python" - <<'PYTHON'
import importlib.util, os, sys, sysconfig

package = "python{}.{}".format(*sys.version_info)
if importlib.util.find_spec("ensurepip") is None:
    print(package + "-venv")
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    print(package + "-dev")
PYTHON
}

# Installs the Debian packages that $1 lists, one to a line.
install_packages() {
    local missing=${1//$'\n'/ } as_root=()
    [[ -n $missing ]] || return 0

    has apt-get || die "the build needs what Debian calls: $missing. Install that and run this again."
    local advice="the build needs more packages. As root, run: apt-get update && apt-get install $missing"
    if ((EUID != 0)); then
        has sudo || die "$advice"
        as_root=(sudo)
    fi
    say "installing $missing"
    # One unreachable source fails the update, while the packages may well come from another.
    "${as_root[@]}" apt-get -qq update || true
    # shellcheck disable=SC2086  # one word a package
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends $missing || die "$advice"
}

install_prerequisites() {
    install_packages "$(missing_packages)"
}

# Prints those of the Debian packages named that are not installed.
not_installed() {
    local package
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            echo "$package"
    done
}

check_python() {
    if has "$python"; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
            die "$python is older than Python 3.10. Set PYTHON to a newer one."
    elif [[ -n ${PYTHON:-} ]]; then
        die "PYTHON=$PYTHON is not a program."
    fi
}

# Covers all that an editable install does not pick up by itself, and the checkout's location.
fingerprint() {
    "$venv/bin/python" - "$root" <<'PYTHON'
import hashlib, pathlib, sys

root = pathlib.Path(sys.argv[1])
names = [
    "pyproject.toml",
    "CMakeLists.txt",
    "tools/build_backend.py",
    "tools/build_grammar.py",
    "tools/test-constraints.txt",
    "tools/test-requirements.txt",
]
digest = hashlib.sha256()
for path in [root / name for name in names] + sorted((root / "native").rglob("*")):
    if path.is_file() and "__pycache__" not in path.parts:
        digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
print(digest.hexdigest())
PYTHON
}

set_up() {
    local extra=$1 stamp=$venv/vknorm-installed current
    local identity='import sys; print(sys.base_prefix, sys.version)'
    shift

    if [[ ! -x $venv/bin/python || ! -f $venv/bin/pip ]]; then
        check_python
        install_prerequisites
        say "creating $venv"
        rm -f "$stamp"
        "$python" -m venv "$venv"
    elif [[ -n ${PYTHON:-} ]]; then
        check_python
        [[ $("$python" -c "$identity") == "$("$venv/bin/python" -c "$identity")" ]] ||
            die "$venv was not made with PYTHON=$PYTHON. Remove it, or unset PYTHON."
    fi
    python=$venv/bin/python
    export PATH=$venv/bin:$PATH
    cd "$root" || exit

    # The stamp has one line for each extra that was installed from the present sources. The extra
    # "test" contains all the others.
    current=$(fingerprint)
    if ! grep -qsxE "$current ($extra|test)" "$stamp"; then
        install_prerequisites
        grep -qs "^$current " "$stamp" || rm -f "$stamp"
        say "building and installing with the '$extra' extra"
        "$python" -m pip install --quiet --disable-pip-version-check "$@" --editable ".[$extra]"
        echo "$current $extra" >>"$stamp"
    fi
}
