#!/usr/bin/env bash
# Does all that needs a real GPU, with no network, and writes one JSON file.
#   scripts/gpu_check.sh [FILE.json [DEVICE [SECONDS]]]   DEVICE is gpu; cpu rehearses. It ends after SECONDS (540)
#   scripts/gpu_check.sh --bundle [VERSION]               packs .bundle/ for an offline Linux machine with that Python
# The machine's own Python ($PYTHON, or python3) must have NumPy, SciPy, Matplotlib, h5py, CuPy and PyTorch,
# and for a rehearsal numba.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"
bundle=$root/.bundle
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ "${1:-}" = --bundle ]; then
    prepare test
    "$python" "$root/scripts/gpu_bundle.py" "$bundle" "${2:-3.12}"
    exit
fi

target=$(realpath -m "${1:-gpu_check.json}")
seconds=${3:-540}
[[ $seconds =~ ^[0-9]+$ ]] || fail "SECONDS should be a whole number, and is $seconds."
python=${PYTHON:-python3}
export PYTHONPATH=$root
if [ -d "$bundle" ]; then
    "$python" -c 'import glob, sys, zipfile
for path in glob.glob(glob.escape(sys.argv[1]) + "/*"):
    zipfile.ZipFile(path).extractall(sys.argv[2])' "$bundle" "$scratch"
    PYTHONPATH=$root:$scratch
    # A copy without .git still names its commit.
    if [ ! -e "$root/.git" ] && [ -f "$scratch/source.json" ]; then cp "$scratch/source.json" "$root/repro/"; fi
fi
cd "$root"
"$python" scripts/gpu_check.py "$target" "${2:-gpu}" "$seconds"
