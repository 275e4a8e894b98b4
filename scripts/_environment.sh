# Sourced by the other scripts. Moves to the checkout and defines `enter`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# enter FOLDER PYTHON PIP_ARGUMENTS...: make or update a virtual environment, and activate it.
enter() {
  local folder=$1 python=$2
  shift 2
  if [[ ! -x $folder/bin/pip ]]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
      echo "$python is not Python 3.10 or newer: name another in the PYTHON variable" >&2
      exit 1
    fi
    "$python" -m venv "$folder"
  fi
  source "$folder/bin/activate"
  echo "Installing into $folder: $*"
  pip install --quiet "$@"

  # Editable, so that the kernels are built beside the sources: inside the checkout the source
  # folder shadows any installed copy. Built again only when something that they depend on changed.
  local sources
  sources=$(find setup.py pyproject.toml build_support csrc torch_layoutops/_tiling/ascend \
    -type f ! -name '*.pyc' -exec cksum {} + | sort | cksum)
  if [[ $sources != "$(cat "$folder/built" 2>/dev/null)" || ! -f torch_layoutops/_cpu.abi3.so ]]; then
    echo "Building the kernels"
    rm -f torch_layoutops/_cpu.abi3.so # a failed build is no error, and must not leave an old one
    pip install --quiet --no-deps --editable .
    echo "$sources" >"$folder/built"
  fi
}
