"""COCO's caption format and its results format."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from repro.data.corpus import ImageId, caption_problem, image_id
from repro.data.folder import Entry
from repro.errors import InputError, refuse_any
from repro.files import parse_json

CAPTIONS_FORM = """COCO's JSON: {"images": [{"id", "file_name"}], "annotations": [{"image_id", "caption"}]}"""
RESULTS_FORM = """COCO's JSON of results: [{"image_id", "caption"}]"""
MOST_UNLISTED = 0.01  # of the captioned images. More would mean that the list of images is cut short
JSON_LINES = re.compile(r"\s*\{.*\}\s*\n\s*\{")


@dataclass(frozen=True)
class CaptionFile:
    captions: dict[ImageId, list[str]]  # in the order of the file's `images`; those without captions left out
    file_names: dict[ImageId, str]
    unlisted: int  # captions that were skipped, since the file does not list their images


def read_document(entry: Entry, form: str) -> Any:
    """Parse a JSON file. One that is sound, but in another format, is not called damaged."""
    text = entry.text()
    if text.strip() and (text.lstrip()[0] not in "{[" or JSON_LINES.match(text[:100_000])):
        raise InputError(f"{entry} is in another form than one JSON document. Convert it to {form}.")
    return parse_json(text, entry)


def _field(item: Any, key: str) -> Any:
    return item.get(key) if isinstance(item, dict) else None


def _refuse_other_keys(items: Sequence[Any], keys: Sequence[str], kind: str, name: object, form: str) -> None:
    """Refuse in one line a list in which every item lacks one of the keys."""
    for key in keys:
        if items and not any(isinstance(item, dict) and key in item for item in items):
            found = f"has the keys {list(items[0])}" if isinstance(items[0], dict) else f"is {items[0]!r}"
            raise InputError(f'no {kind} in {name} has "{key}"; the first {found:.200}. Give {form}.')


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


def _file_names(images: Sequence[Any], required: bool, problems: list[str]) -> dict[ImageId, str]:
    names: dict[ImageId, str] = {}
    for number, image in enumerate(images, 1):
        id = image_id(_field(image, "id"))
        name = _field(image, "file_name")
        is_name = isinstance(name, str) and name.isprintable() and name != ""
        if id is None or (required and not is_name):
            problems.append(f"image {number} needs an id and a file_name")
        elif id in names and names[id] != name:
            problems.append(f"image {id} is listed twice, as {names[id]} and as {name}")
        else:
            names[id] = name
    return names


def parse_captions(document: Any, name: object, need_file_names: bool = True) -> CaptionFile:
    """Check a caption file's JSON, and group its captions by image. `name` is for messages."""
    annotations = _field(document, "annotations")
    images = _field(document, "images")
    if not annotations and isinstance(images, list) and any(_field(image, "sentences") for image in images):
        raise InputError(f"{name} is in Karpathy's form. Convert it to {CAPTIONS_FORM}.")
    if not images and not need_file_names:
        images = []
    for key, value in ("annotations", annotations), ("images", images):
        if not isinstance(value, list):
            raise InputError(f'{name} lacks the list "{key}". Give {CAPTIONS_FORM}.')
    _refuse_other_keys(annotations, ["image_id", "caption"], "annotation", name, CAPTIONS_FORM)
    image_keys = ["id", "file_name"] if need_file_names else ["id"]
    _refuse_other_keys(images, image_keys, "image", name, CAPTIONS_FORM)

    problems: list[str] = []
    captions = _captions_by_image(annotations, "annotation", problems)
    file_names = _file_names(images, need_file_names, problems)
    skipped = 0
    if need_file_names:
        unlisted = [id for id in captions if id not in file_names]
        if len(unlisted) > MOST_UNLISTED * len(captions):
            problems += [f"image {id} has captions, but is not in the list of images" for id in unlisted]
        skipped = sum(len(captions.pop(id)) for id in unlisted)  # as the authors' code does
        uses = Counter(file_names.values())
        problems += [f"{file} is listed under {count} ids" for file, count in uses.items() if count > 1]
    refuse_any(problems, f"{name} is malformed", "Mend the file, or get it again.")
    in_order = {id: captions[id] for id in [*file_names, *captions] if id in captions}
    return CaptionFile(in_order, file_names, skipped)


def read_captions(entry: Entry) -> CaptionFile:
    return parse_captions(read_document(entry, CAPTIONS_FORM), entry)


def parse_results(items: Any, name: object) -> dict[ImageId, list[str]]:
    """Check a results file's JSON, and group its captions by image."""
    if not isinstance(items, list):
        raise InputError(f"{name} is not a list. Give {RESULTS_FORM}.")
    if not items:
        raise InputError(f"{name} has no results. Give {RESULTS_FORM}.")
    _refuse_other_keys(items, ["image_id", "caption"], "result", name, RESULTS_FORM)
    problems: list[str] = []
    results = _captions_by_image(items, "result", problems)
    refuse_any(problems, f"{name} is malformed", f"Give {RESULTS_FORM}.")
    return results


def match_results(
    results: Mapping[ImageId, list[str]], expected: Collection[ImageId], name: object, hint: str = ""
) -> list[str]:
    """Return one caption for each expected image, in that order. The overlap alone is never scored."""
    known = set(expected)
    if known.isdisjoint(results):
        example = f", and theirs such as {next(iter(expected))!r}" if expected else ""
        raise InputError(
            f"{name} shares no image id with the references: its ids are such as {next(iter(results))!r}"
            f"{example}. Give each result the id that its image has in the references."
        )
    problems = [f"image {id} has no result" for id in expected if id not in results]
    problems += [f"image {id} has no references" for id in results if id not in known]
    problems += [f"image {id} has {len(texts)} results" for id, texts in results.items() if len(texts) > 1]
    advice = f"Give exactly one result for each image. {hint}".strip()
    refuse_any(problems, f"{name} does not match the references", advice)
    return [results[id][0] for id in expected]


def read_results(entry: Entry, expected: Collection[ImageId]) -> list[str]:
    return match_results(parse_results(read_document(entry, RESULTS_FORM), entry), expected, entry)


def as_results(ids: Sequence[ImageId], captions: Sequence[str]) -> list[dict[str, Any]]:
    return [{"image_id": id, "caption": caption} for id, caption in zip(ids, captions, strict=True)]
