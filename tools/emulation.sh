# Sourced by tools/test-windows and tools/test-arm, which build vknorm for another platform and run
# its tests in an emulator. Both set $folder first, and keep all that they make there.
# shellcheck shell=bash disable=SC2154

# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
mkdir -p "$folder"
folder=$(realpath "$folder")
checkout=$folder/checkout
unset PYTHONDONTWRITEBYTECODE

# `step FUNCTION [PATH...]` runs the function, unless that has been done with the same definition
# and the same content in those paths of the checkout. Its output goes to a log.
step() {
    local name=$1 log=$folder/$1.log stamp=$folder/$1.done state
    shift
    state=$({ declare -f "$name"; (($# == 0)) || digests "$@"; } | sha256sum)
    if grep -qsxF "$state" "$stamp"; then return; fi
    say "${name//_/ }"
    rm -f "$stamp"
    # As a condition, the function would go on after a command that failed.
    set +e
    (set -e; "$name") >"$log" 2>&1
    local status=$?
    set -e
    ((status == 0)) || { tail -n 40 "$log" >&2; die "that failed; see $log"; }
    echo "$state" >"$stamp"
}

digests() {
    (cd "$checkout" && find "$@" -type f ! -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum)
}

# The tests run in a copy, so that the other platform's module and caches stay out of the checkout.
# A file that is the same keeps its time, and so is not compiled again.
copy_checkout() {
    rsync --recursive --links --perms --checksum --delete --filter=':- .gitignore' \
        --exclude={/.git,/vknorm/_spirv,'*.pyd'} "$root/" "$checkout/"
}

install_build_tools() {
    /usr/bin/python3 -m venv "$folder/host"
    python -m pip install --upgrade pip cmake ninja unearth uv
    python - <<'PYTHON' >"$folder/build-requirements.txt"
import tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
glslang = settings["project"]["optional-dependencies"]["shaders"]
print(*settings["build-system"]["requires"], *glslang, sep="\n")
PYTHON
    python -m pip install --requirement "$folder/build-requirements.txt"
}

# Leaves the shell in the copy of the checkout, with the build's tools on its PATH.
prepare() {
    install_packages "$(not_installed python3-venv rsync "$@")"
    copy_checkout
    cd "$checkout" || exit
    export PATH=$folder/host/bin:$PATH
    step install_build_tools pyproject.toml
    python_version=$(python -c 'import sys; print(*sys.version_info[:2], sep=".")')
}

# `build_wheel TAG [CMAKE_OPTION...]` builds with the project's own backend and CMake files.
build_wheel() {
    local tag=$1 python_tag=cp${python_version/./}
    shift
    rm -rf "$folder/wheel"
    python -m pip wheel --no-deps --no-build-isolation --wheel-dir "$folder/wheel" \
        -C build-dir="$folder/native" -C wheel.tags="$python_tag-$python_tag-$tag" \
        -C wheel.py-api= -C install.strip=false "${@/#/-Ccmake.args=}" .
}

# `install_test_extra PLATFORM SITE` gets the other platform's wheels of the test-plain extra.
install_test_extra() {
    uv pip install --system-certs --python "$folder/host" --python-platform "$1" --target "$2" \
        --no-build --requirement pyproject.toml --extra test-plain pip
}

# `install_wheel SITE MODULE` installs that wheel, and turns it into an editable install of the copy.
# The build names the native module for this machine's Python, so it is renamed.
install_wheel() {
    "$folder/python" -m pip install --no-index --no-deps --no-compile --ignore-installed \
        "$folder"/wheel/*.whl
    rm -rf "$checkout/vknorm/_spirv"
    mv "$1/vknorm/_spirv" "$checkout/vknorm"
    mv "$1"/vknorm/_runtime/_native.cpython* "$checkout/vknorm/_runtime/$2"
    rm -r "$1/vknorm" "$1/_vknorm_pytest"
    realpath --relative-to "$1" "$checkout" >"$1/vknorm.pth"
}

# What a wheel's compiled parts are made from.
# shellcheck disable=SC2034
built_from=(CMakeLists.txt pyproject.toml native shaders tools/build_{grammar,shaders}.py)

# `write_launcher FUNCTION VARIABLE...` writes $folder/python, which calls the function with the
# present values of those variables.
write_launcher() {
    {
        printf '#!/usr/bin/env bash\nset -o pipefail\n'
        declare -p "${@:2}"
        declare -f "$1"
        echo "$1 \"\$@\""
    } >"$folder/python"
    chmod +x "$folder/python"
}

run_tests() {
    exec "$folder/python" -m pytest --plain -n auto --dist loadfile "$@"
}
