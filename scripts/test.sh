#!/usr/bin/env bash
# Runs the tests.
#   scripts/test.sh [pytest arguments]
# REPRO_EXTRAS names more extras to install, such as "lint simulated-gpu".
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"

read -ra extras <<<"test ${REPRO_EXTRAS:-}"
prepare "${extras[@]}"
cd "$root"
# The tests' arrays are small, so processes use the cores better than BLAS threads would.
OMP_NUM_THREADS=1 exec "$python" -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal "$@"
