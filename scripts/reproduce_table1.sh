#!/usr/bin/env bash
# Regenerates Table 1. With no recipe it runs the demo, which needs no data.
#   scripts/reproduce_table1.sh [RECIPE...] [options of `repro run`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"

extras=()
case " $* " in
    *" --device cpu "* | *" --device=cpu "*) ;;
    *) read -ra extras <<<"${REPRO_CUDA:-$(cuda_extra)}" ;;
esac
case " $* " in *" --slurm"*) extras+=(slurm) ;; esac
prepare ${extras[@]+"${extras[@]}"}
exec "$python" -P -m repro run "$@"
