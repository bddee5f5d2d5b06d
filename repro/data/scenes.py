"""The demo's synthetic images: a shape on a plain ground, described in English, Japanese and German.

The files have the layouts of COCO and of Multi30K, so that the demo goes through the real readers.
"""

import io
import random
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from PIL import Image, ImageDraw

from repro.data.multi30k import file_names
from repro.files import cache_folder, write_json, write_text

SIDE = 64
RADIUS = 20
COLOURS = {  # the fill, then Japanese and the stem of the German adjective
    "red": ("#e02020", "赤い", "rot"),
    "green": ("#20b030", "緑の", "grün"),
    "blue": ("#2040f0", "青い", "blau"),
    "yellow": ("#f0e020", "黄色い", "gelb"),
    "white": ("#ffffff", "白い", "weiß"),
    "black": ("#000000", "黒い", "schwarz"),
    "purple": ("#e020f0", "紫の", "violett"),
    "turquoise": ("#20f0f0", "水色の", "türkisfarben"),
}
SHAPES = {"circle": ("円", "Kreis"), "bar": ("棒", "Balken"), "ring": ("輪", "Ring")}
GROUNDS = {
    "sand": ("#b0a078", "砂", "Sand"),
    "asphalt": ("#606060", "道路", "Asphalt"),
    "grass": ("#607840", "芝生", "Gras"),
    "ice": ("#90a8c0", "氷", "Eis"),
    "clay": ("#985848", "粘土", "Lehm"),
}
TEMPLATES = {  # the n-th English and German ones translate each other
    "en": [
        "A {thing} on {ground}.",
        "A {thing} lies on {ground}.",
        "There is a {thing} on {ground}.",
        "On {ground}, a {thing}.",
        "A {thing} is lying on {ground}.",
    ],
    "de": [
        "Ein {thing} auf {ground}.",
        "Ein {thing} liegt auf {ground}.",
        "Da ist ein {thing} auf {ground}.",
        "Auf {ground} ein {thing}.",
        "Ein {thing} ruht auf {ground}.",
    ],
    "jp": [
        "{ground}の上に{thing}があります。",
        "{ground}の上に、{thing}があります。",
        "{thing}が{ground}の上にあります。",
    ],
}


class Scene(NamedTuple):
    colour: str
    shape: str
    ground: str

    def captions(self, language: str) -> list[str]:
        _, colour_jp, colour_de = COLOURS[self.colour]
        shape_jp, shape_de = SHAPES[self.shape]
        _, ground_jp, ground_de = GROUNDS[self.ground]
        thing, place = {
            "en": (f"{self.colour} {self.shape}", self.ground),
            "jp": (colour_jp + shape_jp, ground_jp),
            "de": (f"{colour_de}er {shape_de}", ground_de),
        }[language]
        return [template.format(thing=thing, ground=place) for template in TEMPLATES[language]]

    def png(self, rng: random.Random) -> bytes:
        """Draw the scene, with the shape at a random place."""
        image = Image.new("RGB", (SIDE, SIDE), GROUNDS[self.ground][0])
        fill = COLOURS[self.colour][0]
        x, y = (RADIUS + int(rng.random() * (SIDE - 2 * RADIUS)) for _ in "xy")
        draw = ImageDraw.Draw(image)
        if self.shape == "bar":
            draw.rectangle((x - RADIUS // 3, y - RADIUS, x + RADIUS // 3, y + RADIUS), fill)
        else:
            draw.circle((x, y), RADIUS, fill if self.shape == "circle" else None, fill, width=4)
        stream = io.BytesIO()
        image.save(stream, "PNG")
        return stream.getvalue()


def _write_coco(root: Path, scenes: dict[str, Scene]) -> None:
    images = [{"id": id, "file_name": name} for id, name in enumerate(scenes, 1)]
    for language in TEMPLATES:
        pairs = [
            (id, text) for id, scene in enumerate(scenes.values(), 1) for text in scene.captions(language)
        ]
        annotations = [{"id": n, "image_id": id, "caption": text} for n, (id, text) in enumerate(pairs, 1)]
        write_json(root / f"scenes_{language}.json", {"images": images, "annotations": annotations})


def _write_multi30k(root: Path, scenes: dict[str, Scene], rng: random.Random) -> None:
    names = list(scenes)
    held_out = len(scenes) // 10
    translated = {name: 0 if rng.random() < 0.7 else 1 for name in names}  # which caption task 1 has
    splits = {"val": names[:held_out], "test": names[held_out : 2 * held_out], "train": names[2 * held_out :]}
    for split, members in splits.items():
        for task, language in (1, "en"), (1, "de"), (2, "en"), (2, "de"):
            listing, files = file_names(task, language, split)
            write_text(root / "multi30k" / listing, "".join(f"{name}\n" for name in members))
            for number, file in enumerate(files):
                texts = (
                    scenes[name].captions(language)[translated[name] if task == 1 else number]
                    for name in members
                )
                write_text(root / "multi30k" / file, "".join(f"{text}\n" for text in texts))


def draw_scenes(root: Path, count: int) -> None:
    """Write a data folder of this many scenes. The count seeds it."""
    rng = random.Random(count)  # of its methods, only random() is the same in every Python

    def pick(options: Collection[str]) -> str:
        return list(options)[int(rng.random() * len(options))]

    scenes = {
        f"{number:04}.png": Scene(pick(COLOURS), pick(SHAPES), pick(GROUNDS))
        for number in range(1, count + 1)
    }
    (root / "scenes").mkdir(parents=True, exist_ok=True)
    for name, scene in scenes.items():
        (root / "scenes" / name).write_bytes(scene.png(rng))
    _write_coco(root, scenes)
    _write_multi30k(root, scenes, rng)


def scenes_folder(count: int) -> Path:
    """Return a data folder of this many scenes, which is drawn into the cache on first use."""
    root = cache_folder() / "scenes" / str(count)
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        if not (root / "finished").exists():
            draw_scenes(root, count)
            write_text(root / "finished", "")
    return root
