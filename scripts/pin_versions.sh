#!/usr/bin/env bash
# Writes constraints.txt from pyproject.toml. Needs uv (pip install uv).
#   scripts/pin_versions.sh                         keeps each pin that still fits
#   scripts/pin_versions.sh --upgrade               takes the newest releases
#   scripts/pin_versions.sh --upgrade-package NAME  takes the newest of one
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# resolve FILE OPTION...: uv prefers the versions that its output file already holds.
resolve() {
    [ ! -f constraints.txt ] || cp constraints.txt "$1"
    uv pip compile pyproject.toml --universal --python-version 3.11 --no-header --no-annotate \
        --no-python-downloads --group build --extra slurm --extra test --extra lint \
        --no-emit-package cuda-toolkit --output-file "$@" >/dev/null
}

# The CUDA extras need different versions of cuda-toolkit, so each has its own resolution.
resolve "$scratch/13.txt" --extra cuda13 --extra simulated-gpu "$@"
resolve "$scratch/12.txt" --constraints "$scratch/13.txt" --extra cuda12 "$@"

cat - <(LC_ALL=C sort -u "$scratch"/*.txt) >constraints.txt <<'HEADER'
# The tested versions, for Python 3.11 to 3.14. Made by `uv pip compile --universal`, through
#     scripts/pin_versions.sh
# Add --upgrade to renew them, and then run scripts/test.sh.
# cuda-toolkit is left out: it has no code, and only selects the NVIDIA libraries that are pinned here.
HEADER
