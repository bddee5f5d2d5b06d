"""Works out which files the recipes lack, asks once for all of them, and gets them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from filelock import FileLock

from repro.data.download import Download, Downloader, read_sources
from repro.data.images import ImageFiles
from repro.data.selection import TRIAL_IMAGES
from repro.errors import InputError, refuse_any
from repro.experiment.plan import Experiment
from repro.files import free_disk
from repro.progress import console, log, size_text
from repro.settings import is_hub_name
from repro.vision.weights import ARCHITECTURES, cached_from_hub, local_weights

MOST_NAMED = 6


@dataclass
class Missing:
    downloads: list[Download] = field(default_factory=list)
    later: str = ""  # the images whose names will be known once the captions are here
    later_bytes: int = 0
    terms: str | None = None
    by_hand: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.downloads or self.by_hand)

    def __add__(self, other: "Missing") -> "Missing":
        return Missing(
            list(dict.fromkeys(self.downloads + other.downloads)),
            self.later or other.later,
            self.later_bytes or other.later_bytes,
            self.terms or other.terms,
            list(dict.fromkeys(self.by_hand + other.by_hand)),
        )

    @property
    def size(self) -> int:
        return self.later_bytes + sum(download.size for download in self.downloads)

    def summary(self, root: Path) -> str:
        """Say what is missing in a line or two, without the addresses."""
        names = [download.target.name for download in self.downloads]
        parts = names if len(names) <= MOST_NAMED else [f"{len(names):,} files, such as {names[0]}"]
        parts += ["the images"] if self.later else []
        offer = [f"{root} lacks {', '.join(parts)}. `repro fetch RECIPE` gets them."] if parts else []
        return "\n".join(
            [*offer, *(f"Put there yourself: {line}." for line in self.by_hand), self.terms or ""]
        ).strip()

    def lines(self) -> list[str]:
        """Say what to put where. Many small files of one folder take one line."""
        folders: dict[Path, list[Download]] = {}
        for download in self.downloads:
            folders.setdefault(download.target.parent, []).append(download)
        lines = []
        for folder, downloads in folders.items():
            named = downloads if len(downloads) <= MOST_NAMED else downloads[:2]
            lines += [f"{d.target} ({size_text(d.size)}), from {d.url}" for d in named]
            if named != downloads:
                lines.append(f"and {len(downloads) - len(named):,} more such files in {folder}")
        return lines + ([self.later] if self.later else []) + self.by_hand


def weights_to_download(experiment: Experiment) -> int:
    """Return the weights' bytes if they are still to be downloaded, and otherwise 0."""
    vision = experiment.recipe.vision
    if vision.features or not is_hub_name(vision.weights) or cached_from_hub(vision.weights):
        return 0
    if local_weights(vision.weights, experiment.data):
        return 0
    return 4 * ARCHITECTURES[vision.architecture].parameters()


def missing_text(experiment: Experiment) -> Missing:
    sources = read_sources()
    missing = Missing()
    folder = experiment.data_folder()
    root = folder.root
    multi30k = sources.multi30k
    files = experiment.paper.text_files(experiment.recipe, experiment.dataset_keys)
    for names in dict.fromkeys(map(tuple, files)):
        if folder.find(*names):
            continue
        published = next((n for name in names for n in (name, f"{name}.gz") if n in multi30k.files), None)
        if names[0] in sources.captions:
            missing.downloads.append(sources.captions[names[0]].download(root))
        elif published:
            target = root / experiment.recipe.data.folder / published
            missing.downloads.append(Download(multi30k.url + published, target, *multi30k.files[published]))
        else:
            missing.by_hand.append(f"{root / names[0]}, for which no address is known")
    return missing


def find_missing(experiment: Experiment, mirror: bool) -> Missing:
    data = experiment.recipe.data
    missing = missing_text(experiment)
    source = read_sources().images.get(data.image_folder)
    if not source or experiment.recipe.vision.features:
        return missing
    folder = experiment.data_folder()
    images = ImageFiles(folder, experiment.recipe)
    if data.images == "present" and len(images):
        return missing
    names = None  # of the missing images, once the captions give them
    if not missing and data.images == "all":
        names = [name for name in experiment.read_corpus(images).image_names if name not in images]
    if names == [] or (names is None and len(images)):
        return missing
    few = experiment.trial or not experiment.paper.reads_whole_image_set(experiment.dataset_keys)
    # A trial's images are no reason to get the rest of a whole set singly.
    if source.each and (few or len(images) > source.needed / 2):
        if names is None:
            most = sum(TRIAL_IMAGES.values()) * len(experiment.dataset_keys)
            number = most if experiment.trial else source.needed
            missing.later = f"{images.place}: up to {number:,} images, from {source.each}"
            missing.later_bytes = number * source.mean_bytes
        for name in names or ():
            if Path(name).name == name and name.startswith(source.prefix):  # the names come from a file
                missing.downloads.append(Download(source.each + name, images.place / name, source.mean_bytes))
    elif source.terms and not mirror:
        lacking = f"{len(names):,} images, such as {names[0]}" if names else "the images"
        missing.by_hand.append(f"{images.place}, as a folder, a zip or a tar.gz: {lacking}")
        missing.terms = source.terms
    elif not source.download(folder.root).target.exists():
        missing.downloads.append(source.download(folder.root))
        missing.terms = source.terms
    return missing


@dataclass(frozen=True)
class Consent:
    yes: bool = False
    mirror: bool = False
    checksums: Sequence[str] = ()


def _weights_line(experiment: Experiment) -> list[str]:
    name = experiment.recipe.vision.weights
    size = weights_to_download(experiment)
    line = f"and then {name} (about {size_text(size)}) from Hugging Face, unless vision.weights names a file"
    return [line] if size else []


def _ask(missing: Missing, experiments: Sequence[Experiment], consent: Consent) -> None:
    """Refuse, unless the user agrees to the downloads and there is room for them."""
    root = experiments[0].data_folder().root
    names = " and ".join(experiment.recipe.name for experiment in experiments)
    weights = dict.fromkeys(line for experiment in experiments for line in _weights_line(experiment))
    lines = [*missing.lines(), *weights]
    heading = f"{names} {'lack' if experiments[1:] else 'lacks'} these files"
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


def _download(experiment: Experiment, consent: Consent) -> None:
    """Download in rounds, since the captions name the images. The first round has been agreed to."""
    root = experiment.data_folder().root
    agreed = True
    while missing := find_missing(experiment, consent.mirror):
        if not (agreed and missing.downloads):
            _ask(missing, [experiment], consent)
        agreed = False
        # The answer covers the images that were announced for later, and nothing else that turns up.
        consent = replace(consent, yes=consent.yes or bool(missing.later))
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):  # another run may be getting the same files
            wanted = [download for download in missing.downloads if not download.target.exists()]
            problems = Downloader(consent.checksums).get_all(wanted)
        left = find_missing(experiment, consent.mirror)
        if problems or set(left.downloads) & set(missing.downloads):
            problems = problems or ["a file is there, but does not hold what it should: delete it"]
            advice = "The same command goes on from here. Or put these files there yourself:"
            lines = [advice, *left.lines(), *_weights_line(experiment)]
            refuse_any(problems, "some downloads failed", "\n  ".join(lines))
        log.info(f"downloaded {len(wanted):,} files into {root}")


def fetch_data(experiments: Sequence[Experiment], consent: Consent) -> None:
    missing = [find_missing(experiment, consent.mirror) for experiment in experiments]
    if any(missing):
        _ask(sum(missing, Missing()), list(compress(experiments, missing)), consent)
    for experiment in compress(experiments, missing):
        _download(experiment, consent)
