# What the scripts share. Everything here reports on stderr, so that stdout is the command's alone.
# shellcheck shell=bash

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/planish
venv=$cache/dev

# "a|b" installs a unless either is there.
build_packages=(
  g++ cmake ninja-build 'pkgconf|pkg-config' ca-certificates
  libboost-dev libcli11-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' libeigen3-dev libfmt-dev libhwy-dev libpcre2-dev
  libopenmpi-dev libpng-dev libprotozero-dev libsndfile1-dev libsoxr-dev libssl-dev libturbojpeg0-dev libutf8proc-dev
  libxxhash-dev libzip-dev libzstd-dev nlohmann-json3-dev openmpi-bin
)
test_packages=(ccache doxygen fish iproute2 libboost-context-dev libgmock-dev libgtest-dev librapidcheck-dev zsh)
# shellcheck disable=SC2034
fuzz_packages=(clang-19 libclang-rt-19-dev llvm-19)

say() { echo "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# locked FILE COMMAND...: one such command at a time. The lock ends with its holder, however that ends.
locked() (
  mkdir -p "$(dirname "$1")"
  exec 9>>"$1"
  flock -n 9 || { say "waiting for another planish script to finish" && flock 9; }
  "${@:2}" </dev/null >&2
)

uses_apt() { [[ -z ${CONDA_PREFIX:-} ]] && command -v apt-get >/dev/null; }

install_missing() {
  local installed package missing=() as_root=()
  installed=$(tr '|' '\n' <<<"$*" | xargs dpkg-query -W -f " \${db:Status-Status}:\${Package} " 2>/dev/null || true)
  for package in "$@"; do
    [[ $installed == *" installed:${package%|*} "* || $installed == *" installed:${package#*|} "* ]] ||
      missing+=("${package%|*}")
  done
  ((${#missing[@]})) || return 0
  say "installing missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "that needs root. Ask for: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
  "${apt[@]}" update || say "warning: some package lists could not be updated"
  "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" ||
    die "could not install the packages. Install them by hand, or use conda: see $root/environment.yml."
}

# Without apt, and inside a conda environment, nothing is installed and CMake reports what is missing.
need_packages() {
  if uses_apt; then locked "$root/build/.lock" install_missing "$@"; fi
}

need_build_packages() { need_packages "${build_packages[@]}"; }
need_test_packages() { need_packages "${build_packages[@]}" "${test_packages[@]}"; }

# The toolkit is NVIDIA's to install, and often leaves nvcc off the PATH.
if [[ -d /usr/local/cuda/bin ]]; then PATH=$PATH:/usr/local/cuda/bin; fi
has_cuda_toolkit() { [[ $(nvcc --version 2>/dev/null) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); }
has_gpu_driver() { [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 ]]; }

folder_of_preset() { if [[ $1 == release ]]; then echo "$root/build"; else echo "$root/build-$1"; fi; }

# configure PRESET [-DOPTION=VALUE...]: does nothing if the folder is already set up that way.
configure() {
  local folder option fresh=() current=true output
  folder=$(folder_of_preset "$1")
  # CMake refuses a folder that was made before the checkout moved.
  grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$folder/CMakeCache.txt" && [[ -f $folder/build.ninja ]] ||
    fresh=(--fresh)
  for option in "${@:2}"; do
    option=${option#-D}
    grep -qsx "${option/=/:[A-Z]*=}" "$folder/CMakeCache.txt" || current=false
  done
  if $current && ((${#fresh[@]} == 0)) && [[ ! $root/CMakePresets.json -nt $folder/build.ninja ]]; then return; fi
  say "setting up the build in $folder"
  output=$(cd "$root" && cmake "${fresh[@]}" --preset "$@" 2>&1) && return
  say "$output"
  rm -f "$folder/build.ninja"
  die "CMake 3.25 or later could not set up the build. Where Debian's packages are not used, conda has all it needs:
  conda env create -f $root/environment.yml && conda activate planish"
}

compile() {
  configure "$1" "${@:3}"
  ninja -C "$(folder_of_preset "$1")" "$2" |
    sed -u -E '/^ninja: (Entering directory|no work to do)|Re-checking globbed directories/d' ||
    die "the build failed; the compiler's messages are above."
}

# build PRESET TARGET [-DOPTION=VALUE...]: silent when there is nothing to do.
build() { locked "$(folder_of_preset "$1")/.lock" compile "$@"; }

# update_tools NAME: brings the environment $cache/NAME up to date with requirements-NAME.txt.
update_tools() {
  local venv=$cache/$1 wanted
  wanted=$(sha256sum <"$root/requirements-$1.txt")
  "$venv/bin/python" -m pip --version >/dev/null 2>&1 || {
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv --clear "$venv"
  }
  [[ $(cat "$venv/requirements.sha256" 2>/dev/null) != "$wanted" ]] || return 0
  say "installing requirements-$1.txt in $venv"
  rm -f "$venv/requirements.sha256"
  "$venv/bin/python" -m pip install --no-cache-dir --disable-pip-version-check -r "$root/requirements-$1.txt" |
    sed -u '/^Requirement already satisfied/d'
  echo "$wanted" >"$venv/requirements.sha256"
}

# The library comes from its makers' wheel: conda-forge's needs a newer libstdc++ than Debian 12 has.
link_onnxruntime() {
  local wanted folder
  wanted=$(grep '^onnxruntime==' "$root/requirements-dev.txt")
  folder=$cache/${wanted/==/-}
  if [[ ! -d $folder ]]; then
    say "installing $wanted in $folder"
    python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip
    rm -rf "$folder.partial"
    python3 -m pip install -q --no-deps --disable-pip-version-check --root-user-action=ignore --target "$folder.partial" "$wanted"
    mv "$folder.partial" "$folder"
  fi
  ln -sf "$folder"/onnxruntime/capi/libonnxruntime.so* "$root/build/libonnxruntime.so.1"
}

# libplanish finds it beside itself.
need_onnxruntime() {
  [[ -n ${PLANISH_ONNXRUNTIME:-} || -e $root/build/libonnxruntime.so.1 ]] || locked "$cache/onnxruntime.lock" link_onnxruntime
}

need_tools() { locked "$cache/$1.lock" update_tools "$1"; }
need_python_tools() { need_tools dev; }
