"""`--slurm KEY=VALUE...`: sbatch's long options, checked before anything is submitted."""

import re
from collections.abc import Sequence

from repro.errors import InputError
from repro.recipe import expand_groups, shipped_recipes

DEFAULT_MINUTES = 240
SHORT_NAMES = {"gpus": "gpus-per-node", "cpus": "cpus-per-task", "cluster": "clusters"}
OURS = ("job-name", "dependency", "array", "output", "error", "nodes", "ntasks", "ntasks-per-node", "signal")
Options = dict[str, str | int | bool]


def _minutes(text: str) -> int:
    """sbatch's six forms. With days the next number is hours; without, only the first of three is."""
    if match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text):
        numbers = [int(number) for number in match[2].split(":")]
        hours, minutes, seconds, *_ = [0] * (match[1] is None and len(numbers) < 3) + numbers + [0, 0]
        if total := 1440 * int(match[1] or 0) + 60 * hours + minutes + -(-seconds // 60):
            return total
    raise InputError(f"--slurm time={text}: give minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")


def sbatch_options(words: Sequence[str]) -> Options:
    options: Options = {}
    for word in words:
        match = re.fullmatch(r"([a-z][a-z_-]*)(?:=(\S.*))?", word)
        if not match or set(expand_groups([word])) <= shipped_recipes().keys():
            raise InputError(
                f"--slurm {word}: write KEY=VALUE or a flag, such as partition=gpu or exclusive. "
                "Recipes go before --slurm."
            )
        key = match[1].replace("_", "-")
        if key in (*OURS, "no-requeue"):
            raise InputError(f"--slurm {word}: repro sets {key.removeprefix('no-')} itself. Leave it out.")
        options[SHORT_NAMES.get(key, key)] = match[2] or True
    if re.search(r",|^all$|^True$", str(options.get("clusters"))):
        raise InputError("--slurm clusters: name one, since jobs cannot wait for those of another cluster.")
    return options | {"time": _minutes(str(options.get("time", DEFAULT_MINUTES)))}
