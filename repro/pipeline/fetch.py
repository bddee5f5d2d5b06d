"""Works out which files a recipe lacks, says how large they are, and gets them."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from repro.data.download import Download, Downloader
from repro.errors import InputError, refuse_any
from repro.files import configs_folder, free_disk
from repro.pipeline.plan import Plan
from repro.progress import console, log, size_text
from repro.recipe.loading import read_toml
from repro.recipe.settings import is_hub_name
from repro.vision.weights import ARCHITECTURES, cached_from_hub

MOST_NAMED = 6


@dataclass(frozen=True)
class Consent:
    yes: bool = False
    mirror: bool = False
    checksums: Sequence[str] = ()


@dataclass
class Missing:
    downloads: list[Download] = field(default_factory=list)
    later: dict[str, Any] | None = None  # images whose names will be known once the captions are here
    terms: str | None = None
    by_hand: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        later = self.later["needed"] * self.later["mean_bytes"] if self.later else 0
        return later + sum(download.size for download in self.downloads)

    def lines(self, root: Path) -> list[str]:
        """What to put where. Many small files of one folder take one line."""
        folders: dict[Path, list[Download]] = {}
        for download in self.downloads:
            folders.setdefault(download.target.parent, []).append(download)
        lines = []
        for folder, downloads in folders.items():
            named = downloads if len(downloads) <= MOST_NAMED else downloads[:2]
            lines += [f"{d.target} ({size_text(d.size)}), from {d.url}" for d in named]
            if named != downloads:
                lines.append(f"and {len(downloads) - len(named):,} more such files in {folder}")
        if self.later:
            lines.append(
                f"{root / self.later['folder']}: {self.later['needed']:,} images, from {self.later['each']}"
            )
        return lines + self.by_hand


def _sources() -> dict[str, Any]:
    return read_toml(
        Path(os.environ.get("REPRO_DOWNLOADS") or configs_folder() / "sources" / "downloads.toml")
    )


def _zip(source: dict[str, Any], root: Path) -> Download:
    """Zips stay packed: the readers look inside them."""
    target = root / source["url"].rpartition("/")[2]
    return Download(source["url"], target, source["bytes"], source["sha256"], source.get("hash_source"))


def _missing_text(plan: Plan, sources: dict[str, Any]) -> Missing:
    missing, root, multi30k = Missing(), plan.folder.root, sources.get("multi30k", {"files": {}})
    for names in dict.fromkeys(map(tuple, plan.paper.text_files(plan.recipe, plan.dataset_keys))):
        if plan.folder.find(*names):
            continue
        published = next((n for name in names for n in (name, f"{name}.gz") if n in multi30k["files"]), None)
        if names[0] in sources.get("captions", {}):
            missing.downloads.append(_zip(sources["captions"][names[0]], root))
        elif published:
            target = root / plan.recipe.data.folder / published
            missing.downloads.append(
                Download(multi30k["url"] + published, target, *multi30k["files"][published])
            )
        else:
            missing.by_hand.append(f"{root / names[0]}, for which no address is known")
    return missing


def find_missing(plan: Plan, mirror: bool) -> Missing:
    sources, data = _sources(), plan.recipe.data
    missing, source = _missing_text(plan, sources), sources.get("images", {}).get(data.image_folder)
    if not source or plan.recipe.vision.features or (data.images == "present" and len(plan.images)):
        return missing
    has_text = not (missing.downloads or missing.by_hand) and data.images == "all"
    names = [name for name in plan.image_names if name not in plan.images] if has_text else None
    if names == [] or (names is None and len(plan.images)):
        return missing
    if "each" in source and (len(plan.images) or not plan.paper.reads_whole_image_set(plan.dataset_keys)):
        if names is None:
            missing.later = source | {"folder": data.image_folder}
        for name in names or ():
            if Path(name).name == name and name.startswith(source["prefix"]):  # the names come from a file
                missing.downloads.append(
                    Download(source["each"] + name, plan.images.place / name, source["mean_bytes"])
                )
    elif "terms" in source and not mirror:
        lacking = f"{len(names):,} images, such as {names[0]}" if names else "the images"
        missing.by_hand.append(f"{plan.images.place}, as a folder or as a zip: {lacking}")
        missing.terms = source["terms"]
    elif not _zip(source, plan.folder.root).target.exists():
        missing.downloads.append(_zip(source, plan.folder.root))
        missing.terms = source.get("terms")
    return missing


def _weights_line(plan: Plan) -> list[str]:
    vision = plan.recipe.vision
    if vision.features or not is_hub_name(vision.weights) or cached_from_hub(vision.weights):
        return []
    size = size_text(4 * ARCHITECTURES[vision.architecture].parameters())
    return [f"and then {vision.weights} (about {size}) from Hugging Face, unless vision.weights names a file"]


def _ask(missing: Missing, plan: Plan, consent: Consent) -> None:
    lines, name = missing.lines(plan.folder.root) + _weights_line(plan), plan.recipe.name
    terms = f"{missing.terms}\n" if missing.terms else ""
    if missing.by_hand and (not consent.yes or not missing.downloads):
        offer = " --yes downloads those that have an address." if missing.downloads else ""
        advice = f"{terms}Put them there, or give their folder with --data.{offer}"
        refuse_any(lines, f"{name} lacks these files", advice)
    heading = f"{name} lacks these files, of which {size_text(missing.size)} can be downloaded"
    if missing.size > (free := free_disk(plan.folder.root)):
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


def fetch_data(plan: Plan, consent: Consent) -> Plan:
    """Return a plan that sees the new files."""
    while (missing := find_missing(plan, consent.mirror)).downloads or missing.by_hand:
        _ask(missing, plan, consent)
        # The answer covers the images that were announced for later, and nothing else that turns up.
        consent, root = replace(consent, yes=consent.yes or bool(missing.later)), plan.folder.root
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):  # another run may be getting the same files
            wanted = [download for download in missing.downloads if not download.target.exists()]
            problems = Downloader(consent.checksums).get_all(wanted)
        plan = Plan(plan.recipe, plan.data, plan.seeds)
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
