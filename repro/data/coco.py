"""COCO's caption format and its results format."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from repro.data.corpus import ImageId, caption_problem, image_id
from repro.data.folder import Entry
from repro.errors import InputError, refuse_any
from repro.files import parse_json

CAPTIONS_FORM = """COCO's JSON: {"images": [{"id", "file_name"}], "annotations": [{"image_id", "caption"}]}"""
RESULTS_FORM = """COCO's JSON of results: [{"image_id", "caption"}]"""
MOST_UNLISTED = 0.01  # of the captioned images. More would mean that the list of images is cut short


@dataclass(frozen=True)
class CaptionFile:
    captions: dict[ImageId, list[str]]  # in the order of the file's `images`; those without captions left out
    file_names: dict[ImageId, str]
    unlisted: int  # captions that were skipped, since the file does not list their images


def _field(item: Any, key: str) -> Any:
    return item.get(key) if isinstance(item, dict) else None


def _captions_by_image(items: Sequence[Any], kind: str, problems: list[str]) -> dict[ImageId, list[str]]:
    captions: dict[ImageId, list[str]] = {}
    for number, item in enumerate(items, 1):
        id = image_id(_field(item, "image_id"))
        if id is None:
            problems.append(f"{kind} {number} has no image_id")
        elif problem := caption_problem(_field(item, "caption")):
            problems.append(f"{kind} {number}, of image {id}, {problem}")
        else:
            captions.setdefault(id, []).append(item["caption"])
    return captions


def _read_json(entry: Entry, form: str) -> Any:
    """A sound file of another form is not called damaged."""
    text = entry.text()
    if text.strip() and (text.lstrip()[0] not in "{[" or re.match(r"\s*\{.*\}\s*\n\s*\{", text[:100_000])):
        raise InputError(f"{entry} is in another form than one JSON document. Convert it to {form}.")
    return parse_json(text, entry)


def read_captions(entry: Entry, need_file_names: bool = True) -> CaptionFile:
    document = _read_json(entry, CAPTIONS_FORM)
    annotations, images = _field(document, "annotations"), _field(document, "images")
    if not annotations and isinstance(images, list) and any(_field(image, "sentences") for image in images):
        raise InputError(f"{entry} is in Karpathy's form. Convert it to {CAPTIONS_FORM}.")
    if not isinstance(annotations, list) or not (
        isinstance(images, list) or (not images and not need_file_names)
    ):
        lacking = "images" if isinstance(annotations, list) else "annotations"
        raise InputError(f'{entry} lacks the list "{lacking}". Give {CAPTIONS_FORM}.')
    problems: list[str] = []
    captions = _captions_by_image(annotations, "annotation", problems)
    names: dict[ImageId, str] = {}
    for number, image in enumerate(images or (), 1):
        id, name = image_id(_field(image, "id")), _field(image, "file_name")
        if id is None or (need_file_names and not (isinstance(name, str) and name.isprintable() and name)):
            problems.append(f"image {number} needs an id and a file_name")
        elif (first := names.setdefault(id, name)) is not name and first != name:
            problems.append(f"image {id} is listed twice, as {first} and as {name}")
    skipped = 0
    if need_file_names:
        unlisted = [id for id in captions if id not in names]
        if len(unlisted) > MOST_UNLISTED * len(captions):
            problems += [f"image {id} has captions, but is not in the list of images" for id in unlisted]
        skipped = sum(len(captions.pop(id)) for id in unlisted)  # as the authors' code does
        problems += [
            f"{name} is listed under {n} ids" for name, n in Counter(names.values()).items() if n > 1
        ]
    refuse_any(problems, f"{entry} is malformed", "Mend the file, or get it again.")
    return CaptionFile({id: captions[id] for id in [*names, *captions] if id in captions}, names, skipped)


def _results_by_image(entry: Entry, problems: list[str]) -> dict[ImageId, list[str]]:
    items = _read_json(entry, RESULTS_FORM)
    if not isinstance(items, list):
        raise InputError(f"{entry} is not a list. Give {RESULTS_FORM}.")
    return _captions_by_image(items, "result", problems)


def images_with_results(entry: Entry) -> Collection[ImageId]:
    return _results_by_image(entry, []).keys()


def read_results(entry: Entry, expected: Collection[ImageId], otherwise: str = "") -> list[str]:
    """One caption for each expected image, in that order. The overlap alone is never scored."""
    problems: list[str] = []
    captions, known = _results_by_image(entry, problems), set(expected)
    problems += [f"image {id} has no result" for id in expected if id not in captions]
    problems += [f"image {id} has no references" for id in captions if id not in known]
    problems += [f"image {id} has {len(texts)} results" for id, texts in captions.items() if len(texts) > 1]
    advice = f"Give exactly one result for each image. {otherwise}".strip()
    refuse_any(problems, f"{entry} does not match the references", advice)
    return [captions[id][0] for id in expected]


def as_results(ids: Sequence[ImageId], captions: Sequence[str]) -> list[dict[str, Any]]:
    return [{"image_id": id, "caption": caption} for id, caption in zip(ids, captions, strict=True)]
