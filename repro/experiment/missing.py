"""Works out which files a recipe lacks, where they come from, and how large they are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from repro.data.download import Download, ImageSet, read_sources
from repro.data.selection import TRIAL_IMAGES
from repro.experiment.plan import Plan
from repro.progress import size_text
from repro.settings import is_hub_name
from repro.vision.weights import ARCHITECTURES, cached_from_hub

MOST_NAMED = 6


class LaterImages(NamedTuple):
    """Those whose names will be known once the captions are here."""

    folder: str
    source: ImageSet
    number: int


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
        later = self.later.number * self.later.source.mean_bytes if self.later else 0
        return later + sum(download.size for download in self.downloads)

    def summary(self, root: Path) -> str:
        """In a line or two, without the addresses."""
        names = [download.target.name for download in self.downloads]
        parts = names if len(names) <= MOST_NAMED else [f"{len(names):,} files, such as {names[0]}"]
        parts += [f"{self.later.number:,} images of {self.later.folder}"] if self.later else []
        offer = [f"{root} lacks {', '.join(parts)}. `repro fetch RECIPE` gets them."] * bool(parts)
        return "\n".join(
            [*offer, *(f"Put there yourself: {line}." for line in self.by_hand), self.terms or ""]
        ).strip()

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
            name, source, number = self.later
            lines.append(f"{root / name}: up to {number:,} images, from {source.each}")
        return lines + self.by_hand


def weights_to_download(plan: Plan) -> int:
    """Their bytes, or 0."""
    vision = plan.recipe.vision
    if vision.features or not is_hub_name(vision.weights) or cached_from_hub(vision.weights):
        return 0
    return 4 * ARCHITECTURES[vision.architecture].parameters()


def missing_text(plan: Plan) -> Missing:
    sources = read_sources()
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
    data = plan.recipe.data
    missing, source = missing_text(plan), read_sources().images.get(data.image_folder)
    if not source or plan.recipe.vision.features or (data.images == "present" and len(plan.images)):
        return missing
    has_text = not missing and data.images == "all"
    names = [name for name in plan.image_names if name not in plan.images] if has_text else None
    if names == [] or (names is None and len(plan.images)):
        return missing
    few = plan.trial or not plan.paper.reads_whole_image_set(plan.dataset_keys)
    # A trial's images are no reason to get the rest of a whole set singly.
    if source.each and (few or len(plan.images) > source.needed / 2):
        if names is None:
            most = sum(TRIAL_IMAGES.values()) * len(plan.dataset_keys)
            missing.later = LaterImages(data.image_folder, source, most if plan.trial else source.needed)
        for name in names or ():
            if Path(name).name == name and name.startswith(source.prefix):  # the names come from a file
                missing.downloads.append(
                    Download(source.each + name, plan.images.place / name, source.mean_bytes)
                )
    elif source.terms and not mirror:
        lacking = f"{len(names):,} images, such as {names[0]}" if names else "the images"
        missing.by_hand.append(f"{plan.images.place}, as a folder, a zip or a tar.gz: {lacking}")
        missing.terms = source.terms
    elif not source.download(plan.folder.root).target.exists():
        missing.downloads.append(source.download(plan.folder.root))
        missing.terms = source.terms
    return missing
