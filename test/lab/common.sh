# shellcheck shell=bash disable=SC2034 # read by the scripts that source this file
# What the lab's scripts share: folders, versions and messages.

LAB_DIR=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
REPO=$(realpath "$LAB_DIR/../..")
CACHE=${RAYSHARE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rayshare}
BIN=$CACHE/bin

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# shellcheck source=test/lab/versions.sh
source "$LAB_DIR/versions.sh"

need() { # PROGRAM HOW_TO_GET_IT
  command -v "$1" >/dev/null || die "$1 is not on PATH. $2"
}

need_toolchain() {
  need go "Install Go 1.26 or later."
  need micromamba "It installs Kubernetes, Ray and the linters. Install it as the Mamba documentation says."
}

use_go_for() { # MODULE@VERSION
  if [[ -n ${TOOLCHAINS[$1]:-} ]]; then export GOTOOLCHAIN=${TOOLCHAINS[$1]}; fi
}

# Prints the folder that holds the programs of a Go module.
programs_of() { echo "$CACHE/programs/${1//\//_}"; } # MODULE@VERSION

# Prints the folder that holds a Go module's source.
source_of() { # MODULE@VERSION
  (cd / && use_go_for "$1" && go mod download -json "$1") | sed -n 's/^\s*"Dir": "\(.*\)",$/\1/p' | grep .
}
