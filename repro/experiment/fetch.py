"""Asks once for all that the recipes lack, and gets it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from filelock import FileLock

from repro.data.download import Downloader
from repro.errors import InputError, refuse_any
from repro.experiment.missing import Missing, find_missing, weights_to_download
from repro.experiment.plan import Plan
from repro.files import free_disk
from repro.progress import console, log, size_text


@dataclass(frozen=True)
class Consent:
    yes: bool = False
    mirror: bool = False
    checksums: Sequence[str] = ()


def _weights_line(plan: Plan) -> list[str]:
    name, size = plan.recipe.vision.weights, weights_to_download(plan)
    line = f"and then {name} (about {size_text(size)}) from Hugging Face, unless vision.weights names a file"
    return [line] if size else []


def _ask(missing: Missing, plans: Sequence[Plan], consent: Consent) -> None:
    root, names = plans[0].folder.root, " and ".join(plan.recipe.name for plan in plans)
    lines = missing.lines(root) + list(dict.fromkeys(line for plan in plans for line in _weights_line(plan)))
    heading = f"{names} {'lack' if plans[1:] else 'lacks'} these files"
    terms = f"{missing.terms}\n" if missing.terms else ""
    if missing.by_hand and (not consent.yes or not missing.downloads):
        offer = " --yes downloads those that have an address." if missing.downloads else ""
        advice = f"{terms}Put them there, or give their folder with --data.{offer}"
        refuse_any(lines, heading, advice)
    heading += f", of which {size_text(missing.size)} can be downloaded"
    if missing.size > (free := free_disk(root)):
        refuse_any(
            lines, heading, f"Only {size_text(free)} is free there. Make room, or choose another --data."
        )
    if not consent.yes and not (sys.stdin and sys.stdin.isatty()):
        refuse_any(lines, heading, f"{terms}Pass --yes to download them, or give their folder with --data.")
    console.print("\n  ".join([f"{heading}:", *lines]) + f"\n{terms}".rstrip())
    if not consent.yes:
        console.print("Download them? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was downloaded. Put the files there, or give their folder with --data.")


def _download(plan: Plan, consent: Consent) -> Plan:
    """The first round has been agreed to."""
    plan, agreed = plan.afresh(), True  # an earlier recipe may have got files
    while missing := find_missing(plan, consent.mirror):
        if not (agreed and missing.downloads):
            _ask(missing, [plan], consent)
        agreed = False
        # The answer covers the images that were announced for later, and nothing else that turns up.
        consent, root = replace(consent, yes=consent.yes or bool(missing.later)), plan.folder.root
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):  # another run may be getting the same files
            wanted = [download for download in missing.downloads if not download.target.exists()]
            problems = Downloader(consent.checksums).get_all(wanted)
        plan = plan.afresh()
        left = find_missing(plan, consent.mirror)
        if problems or set(left.downloads) & set(missing.downloads):
            problems = problems or ["a file is there, but does not hold what it should: delete it"]
            advice = "\n  ".join(
                [
                    "The same command goes on from here. Or put these files there yourself:",
                    *left.lines(root),
                    *_weights_line(plan),
                ]
            )
            refuse_any(problems, "some downloads failed", advice)
        log.info(f"downloaded {len(wanted):,} files into {root}")
    return plan


def fetch_data(plans: Sequence[Plan], consent: Consent) -> list[Plan]:
    """Return plans that see the new files."""
    missing = [find_missing(plan, consent.mirror) for plan in plans]
    if any(missing):
        _ask(sum(missing, Missing()), list(compress(plans, missing)), consent)
    return [_download(plan, consent) if lacks else plan for plan, lacks in zip(plans, missing, strict=True)]
