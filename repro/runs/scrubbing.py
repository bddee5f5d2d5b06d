"""Takes paths, the user's name and the environment's values out of what is to be published."""

import getpass
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress

from repro.recipe.loading import expand_groups, shipped_recipes
from repro.recipe.settings import is_path

REMOVED = "[removed]"
SHORTEST_SECRET = 8
HARMLESS_OPTIONS = ("--device", "--ops", "--rows", "--seeds", "--jobs")


def scrub_text(text: str) -> str:
    text = re.sub(
        r"(?<!\S)(?=\S*[/\\~]).*", REMOVED, text
    )  # to the line's end, because a path may hold spaces
    for value in sorted(
        {v for v in os.environ.values() if len(v) >= SHORTEST_SECRET}, key=lambda v: (-len(v), v)
    ):
        text = text.replace(value, REMOVED)
    names = {platform.node(), *(os.environ.get(variable) for variable in ("USER", "LOGNAME", "USERNAME"))}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    for name in sorted(filter(None, names)):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", REMOVED, text)
    return text


def scrub_command(command: Sequence[str]) -> list[str]:
    """Keeps the options, and of their values only those that can hold nothing private."""
    words = [
        part for word in command[2:] for part in (word.split("=", 1) if word.startswith("--") else [word])
    ]
    scrubbed = list(command[:2])
    for before, word in zip(["", *words], words, strict=False):
        key = word.partition("=")[0].strip()
        setting = before == "--set" and not is_path(key) and "{" not in word  # a table may hold a path
        shipped = not before.startswith("--") and set(expand_groups([word])) <= shipped_recipes().keys()
        kept = setting or shipped or before in HARMLESS_OPTIONS or re.fullmatch(r"--[a-z-]+", word)
        scrubbed.append(word if kept else f"{key}={REMOVED}" if before == "--set" else REMOVED)
    return scrubbed
