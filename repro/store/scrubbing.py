"""Takes what is private out of text that is to be published: paths, user and host names, and secrets."""

import getpass
import os
import platform
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro.recipe import expand_groups, shipped_recipes
from repro.settings import is_hub_name, is_path

REMOVED = "[removed]"
SHORTEST_SECRET = 8
SECRET_VARIABLE = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|PROXY|JWT|(?:^|_|API)KEY|ACCOUNT|MAIL", re.I
)
VALUES_KEPT = ("--device", "--ops", "--rows", "--seeds", "--jobs", "--accept-checksum")
PLACEHOLDERS = {"--data": "DATA", "--out": "OUT"}
SLURM_KEPT = re.compile(r"time|gres|(gpus|cpus|mem)([-_][a-z_-]+)?")  # the rest name a site's things
OUR_WORDS = ("repro", "cpu", "gpu", "data", "test", "train", "seed", "run")  # as names, these tell nothing
# Folders' names may hold spaces, so a path runs through the line's last slash, and on to a mark.
ABSOLUTE_PATH = re.compile(
    r'(?<=")[/~][^"\n]*(?=")'
    r"""|(?<![^\s'(=])(?:~|\.\.|[A-Z]:)?[/\\](?=\S)(?:.*[/\\])?.*?(?=[:,;)'] |['.]?$)""",
    re.M,
)
# Where Slurm and submitit name a node, and a URL its user.
NAMED_BY_OTHERS = re.compile(
    r"(?<=hostname=)[^\s,]+|(?<= ON )\S+(?= CANCELLED)|(?<=srun: error: )\S+(?=: task)"
    r"|(?<=slurmstepd-)[^\s:]+|(?<=://)[^\s/@]+(?=@)"
)


def _private_names() -> set[str]:
    host = platform.node()
    names = {host, host.partition(".")[0], *(os.environ.get(name, "") for name in ("USER", "LOGNAME"))}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    return names - {"", *OUR_WORDS}


def without_identity(text: str, public: Collection[str] = ()) -> str:
    """Without secrets, the home folder, and the user's and host's names, unless those are `public` words."""
    secrets = {value for name, value in os.environ.items() if SECRET_VARIABLE.search(name)} - set(public)
    for value in sorted(secrets, key=lambda value: (-len(value), value)):
        text = text.replace(value, REMOVED) if len(value) >= SHORTEST_SECRET else text
    text = text.replace(f"{Path.home()}/", "~/") if Path.home().name else text
    for name in sorted(_private_names() - set(public), key=lambda name: (-len(name), name)):
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", REMOVED, text)
    return text


def _with_placeholders(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word, and what may be shown for it."""
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    yield from zip(words[:2], words[:2], strict=True)
    option = ""
    for word in words[2:]:
        key, equals, value = (part.strip() for part in word.partition("="))
        if re.fullmatch(r"--[a-z-]+", word):
            option = word if word in (*VALUES_KEPT, *PLACEHOLDERS, "--set", "--slurm") else ""
            yield word, word
            continue
        if option == "--slurm":  # it takes all words up to the next option
            yield word, word if SLURM_KEPT.fullmatch(key) or not equals else f"{key}={key.upper()}"
            continue
        if option == "--set":
            named = key == "vision.weights" and (value == "seeded" or is_hub_name(value))
            private = (is_path(key) and not named) or "{" in value  # a table may hold a path
            yield word, f"{key}={'PATH' if is_path(key) else 'TABLE'}" if private else word
        elif option:
            yield word, PLACEHOLDERS.get(option, word)
        else:
            yield word, word if set(expand_groups([word])) <= shipped_recipes().keys() else "RECIPE"
        option = ""


def scrub_command(command: Sequence[str]) -> list[str]:
    return [shown for _, shown in _with_placeholders(command)]


def _without_path(match: re.Match[str]) -> str:
    """A traceback keeps its modules' names, and a run its own files'."""
    own = re.search(r"/(\w+/\w+\.py|(?:rows|models)/[^/\s]+/seed-\d+\S*|workers/[^/\s]+)$", match[0])
    return f"{REMOVED}/{own[1]}" if own else REMOVED


def scrub_text(text: str, commands: Sequence[Sequence[str]] = (), public: Collection[str] = ()) -> str:
    """A path that one of the `commands` gave becomes its placeholder."""
    given = {
        os.path.normpath(word.partition("=")[2].strip("\"' ") if "=" in shown else word): shown.split("=")[-1]
        for command in commands
        for word, shown in _with_placeholders(command)
        if word != shown
    }
    for path in sorted(given.keys() - {".", "..", "/"}, key=lambda path: (-len(path), path)):
        end = r"(?![\w-])" if re.search("[/.]", path) else "(?=/)"  # a bare name may be a word as well
        text = re.sub(rf"(?<![^\s'\"(=]){re.escape(path)}{end}", given[path], text)
    return without_identity(NAMED_BY_OTHERS.sub(REMOVED, ABSOLUTE_PATH.sub(_without_path, text)), public)
