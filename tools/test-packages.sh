# Sourced after tools/setup.sh: `provide_test_packages` gets the drivers and tools that
# the tests marked `drivers` and `models` need. Root installs them. For anyone else they are unpacked
# into the environment, and the shell's variables point there.
# shellcheck shell=bash disable=SC2154  # $venv comes from tools/setup.sh

test_packages=(mesa-vulkan-drivers vulkan-validationlayers spirv-tools spirv-cross
    libvulkan-dev libcjson-dev espeak-ng gcc libc6-dev git
    cmake ninja-build g++-aarch64-linux-gnu)

# Unpacks those packages, and the dependencies that the system lacks, into the folder $1. If
# $architecture names another processor, they are those for it, with all their dependencies.
unpack_packages() (
    local target=$1 work archive link
    shift
    work=$(mktemp -d "$target.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work"/{lists/partial,cache/archives/partial,root/usr/lib}
    cat >"$work/apt.conf" <<CONF
Dir::State::Lists "$work/lists";
Dir::Cache "$work/cache";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    if [[ -n ${architecture:-} ]]; then
        cat >>"$work/apt.conf" <<CONF
APT::Architecture "$architecture";
#clear APT::Architectures;
Dir::State::status "/dev/null";
CONF
    fi
    apt-get -qq -c "$work/apt.conf" update || true
    apt-get -qq -c "$work/apt.conf" install --download-only --no-install-recommends "$@" ||
        die "apt could not download $*"
    for archive in "$work"/cache/archives/*.deb; do dpkg-deb -x "$archive" "$work/root"; done

    # Manifests name their libraries by absolute path, and links may lead to what the system has.
    find "$work/root" -path '*/vulkan/*.json' -type f -exec sed -i 's|"/usr/lib/[^"]*/|"|' {} +
    find "$work/root/usr/lib" -xtype l ! -lname '/*' | while IFS= read -r link; do
        ln -sf "$(dirname "${link#"$work/root"}")/$(readlink "$link")" "$link"
    done
    echo "$*" >"$work/root/packages"
    rm -rf "$target"
    mv -T "$work/root" "$target"
)

# Debian 12 has no driver, compiler or layer with cooperative matrices. Without these, their tests skip.
provide_newer_packages() {
    local folder=$venv/conda-forge
    local packages=(mesa-lavapipe=26.2 glslang=16.6 {vulkan-validation-layers,libvulkan-headers}=1.4.341)
    if grep -qsxF "${packages[*]}" "$folder/packages"; then return; fi
    rm -rf "$folder"
    if has micromamba &&
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${packages[@]}"; then
        echo "${packages[*]}" >"$folder/packages"
    else
        rm -rf "$folder"
        say "the tests of cooperative matrices need micromamba, and conda-forge's ${packages[*]}"
    fi
}

provide_test_packages() {
    local missing folder=$venv/debian triplet libraries
    if ! has apt-get; then
        say "the tests marked 'drivers' and 'models' need what Debian calls: ${test_packages[*]}"
        return
    fi
    read -ra missing <<<"$(not_installed "${test_packages[@]}" | xargs)"
    ((${#missing[@]})) || return 0

    if ((EUID == 0)); then
        say "installing ${missing[*]}"
        apt-get -qq update || true
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" ||
            die "apt could not install ${missing[*]}"
        return
    fi
    if ! grep -qsxF "${missing[*]}" "$folder/packages"; then
        say "unpacking ${missing[*]} into $folder"
        unpack_packages "$folder" "${missing[@]}"
    fi
    triplet=$(cc -print-multiarch)
    libraries=$folder/usr/lib/$triplet
    export PATH=$PATH:$folder/usr/bin
    export LD_LIBRARY_PATH=$folder/lib/$triplet${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_LIBRARY_PATH=$libraries:$libraries/pulseaudio:$LD_LIBRARY_PATH
    export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
    export CMAKE_PREFIX_PATH=$folder/usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    export CPATH=$folder/usr/include${CPATH:+:$CPATH}
    export XDG_DATA_DIRS=${XDG_DATA_DIRS:-/usr/local/share:/usr/share}:$folder/usr/share
    if [[ -d $libraries/espeak-ng-data ]]; then export ESPEAK_DATA_PATH=$libraries; fi
}
