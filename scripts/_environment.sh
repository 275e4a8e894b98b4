# Sourced by the other scripts. Moves to the checkout and defines `enter`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# with_progress TITLE COMMAND...: run a quiet command under a line that shows it is still at work.
with_progress() {
  local title=$1 start=$SECONDS status=0
  shift
  (
    for ((tick = 0; ; tick++)); do
      if [[ -t 1 ]]; then
        printf '\r%s... %d s ' "$title" $((SECONDS - start))
      elif ((tick % 30 == 0)); then # a log gets whole lines, and few
        echo "$title... $((SECONDS - start)) s"
      fi
      sleep 1 >/dev/null
      kill -0 $$ 2>/dev/null || exit # a background job outlives Ctrl-C
    done
  ) &
  local ticker=$!
  "$@" || status=$?
  kill $ticker
  wait $ticker || true
  [[ ! -t 1 ]] || echo
  return $status
}

# enter FOLDER PYTHON PIP_ARGUMENTS...: make or update a virtual environment, and activate it.
enter() {
  local folder=$1 python=$2
  shift 2
  if [[ ! -x $folder/bin/pip ]]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
      echo "$python is not Python 3.10 or newer: name another in the PYTHON variable" >&2
      exit 1
    fi
    with_progress "Making $folder" "$python" -m venv "$folder"
  fi
  source "$folder/bin/activate"
  with_progress "Installing $*" pip install --quiet "$@"

  # Editable, so that the kernels are built beside the sources: inside the checkout the source
  # folder shadows any installed copy. Built again only when something that they depend on changed.
  local sources
  sources=$(find setup.py pyproject.toml build_support csrc torch_layoutops/_backends/ascend \
    torch_layoutops/_backends/cpu/program.py -type f ! -name '*.pyc' ! -name '*.so' -exec cksum {} + | sort | cksum)
  if [[ $sources != "$(cat "$folder/built" 2>/dev/null)" || ! -f torch_layoutops/_backends/cpu/kernels.abi3.so ]]; then
    rm -f torch_layoutops/_backends/cpu/kernels.abi3.so # a failed build is no error, and must not leave an old one
    with_progress "Building the kernels" pip install --quiet --no-deps --editable .
    echo "$sources" >"$folder/built"
  fi
}
