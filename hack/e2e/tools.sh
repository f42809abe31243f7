# shellcheck shell=bash
# Sourced. Finds the programs of the chart checks and the end-to-end test, and installs those of conda-forge once.

tool_cache=${XDG_CACHE_HOME:-$HOME/.cache}/volume-controllers

fail() {
  echo "$*" >&2
  exit 2
}

# conda_bin FOLDER PACKAGE...: prints the folder that holds the packages' programs.
conda_bin() (
  local prefix=$tool_cache/$1 conda
  shift
  # Test files run side by side, and one would delete the other's half-made install.
  mkdir -p "$tool_cache"
  exec 9>"$prefix.lock"
  flock 9
  if [[ ! -e $prefix/.complete ]]; then
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [[ $conda ]] || fail "micromamba, mamba or conda is needed to install $*"
    echo "Installing $* from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
      fail "cannot install $*"
    touch "$prefix/.complete"
  fi
  echo "$prefix/bin"
)

# need PROGRAM DEBIAN-PACKAGE
need() {
  command -v "$1" >/dev/null || fail "$1 is missing; on Debian, install the package $2"
}

find_helms() {
  HELM_3=$(conda_bin helm-3 kubernetes-helm=3)/helm
  HELM_4=$(conda_bin helm-4 kubernetes-helm=4)/helm
  export HELM_3 HELM_4
}
