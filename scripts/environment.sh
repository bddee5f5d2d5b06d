# shellcheck shell=bash
# Sourced by the other scripts. `prepare EXTRA...` makes .venv (or $REPRO_VENV) hold this checkout with
# those extras, at the versions in constraints.txt, and sets $python. It installs again only when the
# requirements or those versions have changed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=${REPRO_VENV:-$root/.venv}
python=$venv/bin/python

fail() {
    echo "error: $*" >&2
    exit 2
}

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "found no Python 3.11 to 3.14. Install one, or name it with PYTHON=/path/to/python."
}

# The CuPy extra for the driver and its cards, or nothing if no GPU answers; `repro` then says why.
cuda_extra() {
    local major old_cards
    major=$(nvidia-smi 2>/dev/null | sed -En 's/.*CUDA (UMD )?Version *: *([0-9]+).*/\2/p' | head -n 1) || true
    # CUDA 13 has dropped the cards below compute capability 7.5.
    old_cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^ *([0-6]\.|7\.[0-4])') || true
    if [ "${major:-0}" -ge 13 ] && [ -z "$old_cards" ]; then
        echo cuda13
    elif [ "${major:-0}" -ge 12 ]; then
        echo cuda12
    elif [ -n "$major" ]; then
        echo "warning: the driver supports only CUDA $major, and CuPy needs 12. Update it, or pass --device cpu." >&2
    fi
}

# An option adds to the user's own constraints, where PIP_CONSTRAINT would replace them.
install_pinned() {
    (cd "$root" && "$python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt "$@" >&2) ||
        fail "pip could not install the package with the versions in constraints.txt; see above. Run this again once that is mended."
}

prepare() {
    local base extra wanted complete=yes stamp=$venv/repro-installed
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" "$root/build_support/chainer.txt" | cksum)"
    # A plain `pip install .` puts a copy in place of the link to the checkout, and later changes would not run.
    if compgen -G "$venv/lib/python*/site-packages/repro/__init__.py" >/dev/null; then rm -f "$stamp"; fi
    if [ "$(head -n 1 "$stamp" 2>/dev/null)" = "$wanted" ] && [ -x "$python" ] && [ -d "$root/repro/_vendor" ]; then
        for extra in "$@"; do grep -qx "$extra" "$stamp" || complete=no; done
        [ "$complete" = no ] || return 0
    else
        rm -f "$stamp"
    fi
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        base=$(find_python) || exit 2
        "$base" -m venv "$venv" >&2 || fail "cannot create $venv. On Debian and Ubuntu, install python3-venv."
    fi
    echo "Installing into $venv; this takes a minute or two, once." >&2
    extra=$(IFS=,; echo "$*")
    install_pinned pip # a new venv's own may be too old for --build-constraint
    install_pinned --build-constraint constraints.txt -e ".${extra:+[$extra]}"
    [ -f "$stamp" ] || echo "$wanted" >"$stamp"
    printf '%s\n' "$@" >>"$stamp"
}
