"""Works out which files a recipe lacks, where they come from, and how large they are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from repro.data.download import Download
from repro.data.sources import ImageSet, Sources, read_sources
from repro.pipeline.plan import Plan
from repro.progress import size_text

MOST_NAMED = 6


class LaterImages(NamedTuple):
    """Those whose names will be known once the captions are here."""

    folder: str
    source: ImageSet


@dataclass
class Missing:
    downloads: list[Download] = field(default_factory=list)
    later: LaterImages | None = None
    terms: str | None = None
    by_hand: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.downloads or self.by_hand)

    def __add__(self, other: "Missing") -> "Missing":
        return Missing(
            list(dict.fromkeys(self.downloads + other.downloads)),
            self.later or other.later,
            self.terms or other.terms,
            list(dict.fromkeys(self.by_hand + other.by_hand)),
        )

    @property
    def size(self) -> int:
        later = self.later.source.needed * self.later.source.mean_bytes if self.later else 0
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
            name, source = self.later
            lines.append(f"{root / name}: {source.needed:,} images, from {source.each}")
        return lines + self.by_hand


def _missing_text(plan: Plan, sources: Sources) -> Missing:
    missing, root, multi30k = Missing(), plan.folder.root, sources.multi30k
    for names in dict.fromkeys(map(tuple, plan.paper.text_files(plan.recipe, plan.dataset_keys))):
        if plan.folder.find(*names):
            continue
        published = next((n for name in names for n in (name, f"{name}.gz") if n in multi30k.files), None)
        if names[0] in sources.captions:
            missing.downloads.append(sources.captions[names[0]].download(root))
        elif published:
            target = root / plan.recipe.data.folder / published
            missing.downloads.append(Download(multi30k.url + published, target, *multi30k.files[published]))
        else:
            missing.by_hand.append(f"{root / names[0]}, for which no address is known")
    return missing


def find_missing(plan: Plan, mirror: bool) -> Missing:
    sources, data = read_sources(), plan.recipe.data
    missing, source = _missing_text(plan, sources), sources.images.get(data.image_folder)
    if not source or plan.recipe.vision.features or (data.images == "present" and len(plan.images)):
        return missing
    has_text = not missing and data.images == "all"
    names = [name for name in plan.image_names if name not in plan.images] if has_text else None
    if names == [] or (names is None and len(plan.images)):
        return missing
    if source.each and (len(plan.images) or not plan.paper.reads_whole_image_set(plan.dataset_keys)):
        if names is None:
            missing.later = LaterImages(data.image_folder, source)
        for name in names or ():
            if Path(name).name == name and name.startswith(source.prefix):  # the names come from a file
                missing.downloads.append(
                    Download(source.each + name, plan.images.place / name, source.mean_bytes)
                )
    elif source.terms and not mirror:
        lacking = f"{len(names):,} images, such as {names[0]}" if names else "the images"
        missing.by_hand.append(f"{plan.images.place}, as a folder or as a zip: {lacking}")
        missing.terms = source.terms
    elif not source.download(plan.folder.root).target.exists():
        missing.downloads.append(source.download(plan.folder.root))
        missing.terms = source.terms
    return missing
