# Helpers for the scripts that install what the tests need. Each does nothing when its work is done.

export STALLSCOPE_TEST_TOOLS=${STALLSCOPE_TEST_TOOLS:-$HOME/.cache/stallscope-tests}
mkdir -p "$STALLSCOPE_TEST_TOOLS"

# debian PACKAGE...
debian() {
  local package missing=() sudo=()
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here. Tests skip, and say so, without the equivalents of: $*" >&2
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *'ok installed' ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# venv NAME REQUIREMENT...
venv() {
  local folder=$STALLSCOPE_TEST_TOOLS/$1
  shift
  [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
  [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet "$@"
  echo "$*" >"$folder/.installed"
}

# conda_forge NAME PACKAGE...
conda_forge() {
  local folder=$STALLSCOPE_TEST_TOOLS/$1
  shift
  [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "No micromamba here. Tests skip, and say so, without conda-forge's: $*" >&2
    return
  fi
  micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
  echo "$*" >"$folder/.installed"
}
