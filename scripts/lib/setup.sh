# shellcheck shell=bash
# Installs what the build needs into a per-user cache and exports where it is.
# Each step leaves a marker only once it is whole, so an interrupted set-up is finished by the next call.

TORCH_VERSION=2.16.0
ALE_VERSION=0.12.1
ALE_SHA256=c503d574c5983e1063b451201ccb779d935919c0f6bf116fb0f4f8aa4c86d249
RUST_MINOR=100

DQN_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export DQN_CACHE=${DQN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/arcade-dqn}

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

# install_packages PACKAGE...
install_packages() {
  (($#)) || return 0
  local as_root=()
  command -v apt-get >/dev/null || die "install your system's equivalent of these Debian packages: $*"
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
      die "system packages are missing. Run this, then try again: sudo apt-get update && sudo apt-get install -y $*"
    fi
  fi
  say "installing $*"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

need_system_packages() {
  local missing=()
  command -v g++ >/dev/null || missing+=(g++)
  [[ -e /usr/include/zlib.h ]] || missing+=(zlib1g-dev)
  [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || missing+=(libclang-dev)
  python3 -c 'import importlib.util as u; exit(not u.find_spec("pip"))' 2>/dev/null || missing+=(python3 python3-pip)
  install_packages "${missing[@]}"
}

need_rust() {
  local minor
  command -v cargo >/dev/null || die "Rust 1.$RUST_MINOR is needed: install it with rustup"
  minor=$(cargo --version | cut -d. -f2)
  ((minor >= RUST_MINOR)) || die "Rust 1.$RUST_MINOR is needed, and this is 1.$minor: run 'rustup update'"
}

# once NAME FUNCTION ARG...: fills $DQN_CACHE/NAME by calling FUNCTION DIR ARG..., unless that has been done.
once() {
  local dir=$DQN_CACHE/$1 fill=$2
  shift 2
  [[ -e $dir/.complete ]] && return
  mkdir -p "$DQN_CACHE" || die "cannot write to $DQN_CACHE; set DQN_CACHE to another directory"
  (
    flock 9
    [[ -e $dir/.complete ]] && exit
    rm -rf "$dir"
    # pip unpacks gigabytes, more than a /tmp in memory may hold.
    mkdir -p "$dir/.tmp"
    TMPDIR=$dir/.tmp "$fill" "$dir" "$@" >&2
    rm -rf "$dir/.tmp"
    touch "$dir/.complete"
  ) 9>"$dir.lock"
}

pip_into() {
  local dir=$1 newer=()
  shift
  # libtorch itself needs no Python, so an older one may fetch the wheels of 3.11.
  python3 -c 'import sys; exit(sys.version_info < (3, 11))' || newer=(--python-version 3.11)
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-compile --only-binary :all: \
    --target "$dir" "${newer[@]}" "$@"
}

# fetch_torch DIR VERSION
fetch_torch() {
  local dir=$1 version=$2 cuda
  say "fetching libtorch $version and its CUDA libraries (about 5 GB, once)"
  pip_into "$dir" --no-deps "torch==$version"
  sed -n 's/^Requires-Dist: //p' "$dir"/torch-*.dist-info/METADATA |
    grep -Ev '^(triton|cuda-bindings)|extra ==' >"$TMPDIR/requirements.txt"
  # The C++ layer over CUDA graphs includes headers that torch does not depend on.
  cuda=$(sed -n "s/^cuda\b.*= '\(.*\)'/\1/p" "$dir/torch/version.py")
  [[ -z $cuda ]] || printf '%s\n' "nvidia-cuda-crt==$cuda.*" nvidia-cuda-cccl >>"$TMPDIR/requirements.txt"
  # Both calls install scripts, which nothing here uses, and pip would warn of that.
  rm -rf "${dir:?}/bin"
  pip_into "$dir" --requirement "$TMPDIR/requirements.txt"
}

fetch_ale() {
  local dir=$1 archive=$TMPDIR/ale_py-$ALE_VERSION.tar.gz
  say "fetching ALE $ALE_VERSION"
  python3 -m pip download --quiet --no-deps --no-binary ale-py --dest "$TMPDIR" "ale-py==$ALE_VERSION"
  sha256sum --check --status <<<"$ALE_SHA256  $archive" || die "the ALE archive has the wrong checksum"
  tar --extract --file "$archive" --directory "$dir" --strip-components 1 --no-same-owner
}

need_torch() { once "torch-$1" fetch_torch "$1"; }

# Exports LIBTORCH and ALE_SOURCE.
need_build_inputs() {
  need_rust
  need_system_packages
  if [[ -n ${LIBTORCH:-} ]]; then
    [[ -e $LIBTORCH/lib/libtorch.so ]] || die "LIBTORCH is $LIBTORCH, which has no lib/libtorch.so"
  else
    need_torch "$TORCH_VERSION"
    export LIBTORCH=$DQN_CACHE/torch-$TORCH_VERSION/torch
  fi
  once "ale-$ALE_VERSION" fetch_ale
  export ALE_SOURCE=$DQN_CACHE/ale-$ALE_VERSION
}

# Builds dqn and exports DQN_BIN.
build_dqn() {
  local quiet=()
  export DQN_BIN=${CARGO_TARGET_DIR:-$DQN_ROOT/target}/release/dqn
  if [[ -x $DQN_BIN ]]; then quiet=(--quiet); else say "building (several minutes, once)"; fi
  cargo build --release --locked "${quiet[@]}" --manifest-path "$DQN_ROOT/Cargo.toml" --workspace --bin dqn
}

# fill_python DIR REQUIREMENTS
fill_python() {
  local dir=$1 requirements=$2
  say "installing the Python packages to compare against"
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv "$dir"
  # One copy of torch serves Rust and Python.
  echo "$DQN_CACHE/torch-$TORCH_VERSION" >"$("$dir/bin/python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
  "$dir/bin/pip" install --quiet --requirement "$requirements"
  # These would bring in torch's compiler, which nothing here uses.
  "$dir/bin/pip" install --quiet --no-deps --requirement "$DQN_ROOT/tests/python/requirements-no-deps.txt"
}

# need_python [REQUIREMENTS]: exports DQN_PYTHON, an interpreter with those packages, or else those of the tests.
# shellcheck disable=SC2120
need_python() {
  local name requirements=${1:-$DQN_ROOT/tests/python/requirements.txt}
  python3 -c 'import sys; exit(sys.version_info < (3, 11))' || die "this needs Python 3.11 or later"
  need_torch "$TORCH_VERSION"
  name=python-$(cat "$DQN_ROOT/tests/python/requirements-no-deps.txt" "$requirements" | sha256sum | cut -c1-12)
  once "$name" fill_python "$requirements"
  export DQN_PYTHON=$DQN_CACHE/$name/bin/python
}
