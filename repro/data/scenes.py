"""The demo's synthetic images: two shapes on a plain ground, in English, Japanese and German.

Two shapes give attention somewhere to go. The English leaves out the small one's colour, so a model that only
translates cannot get the German right, and one that sees the image must find that shape in it.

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
from repro.files import cache_folder, file_digest, write_json, write_text

SIDE = 64
LARGE = 16  # the radius of a scene's first object
SMALL = 10  # and of its second
COLOURS = {  # the fill, then Japanese and the stem of the German adjective
    "red": ("#e02020", "赤い", "rot"),
    "green": ("#20b030", "緑の", "grün"),
    "blue": ("#2040f0", "青い", "blau"),
    "yellow": ("#f0e020", "黄色い", "gelb"),
    "white": ("#ffffff", "白い", "weiß"),
    "black": ("#000000", "黒い", "schwarz"),
}
LARGE_SHAPES = {"circle": ("円", "Kreis"), "bar": ("棒", "Balken"), "ring": ("輪", "Ring")}
SMALL_SHAPES = {"dot": ("点", "Punkt"), "cross": ("十字", "Kreuz")}
GROUNDS = ("#b0a078", "#606060", "#607840", "#90a8c0", "#985848")  # no caption names them
TEMPLATES = {  # the n-th English and German ones translate each other
    "en": [
        "A {large} beside a {small}.",
        "A {large} lies beside a {small}.",
        "There is a {large} beside a {small}.",
        "Beside a {small}, a {large}.",
        "A {large} is lying beside a {small}.",
    ],
    "de": [
        "Ein {large} neben einem {small}.",
        "Ein {large} liegt neben einem {small}.",
        "Da ist ein {large} neben einem {small}.",
        "Neben einem {small} ein {large}.",
        "Ein {large} ruht neben einem {small}.",
    ],
    "jp": [
        "{small}の隣に{large}があります。",
        "{small}の隣に、{large}があります。",
        "{large}が{small}の隣にあります。",
    ],
}


class Shape(NamedTuple):
    colour: str
    form: str

    def words(self, language: str, german_ending: str) -> str:
        _, colour_jp, colour_de = COLOURS[self.colour]
        form_jp, form_de = (LARGE_SHAPES | SMALL_SHAPES)[self.form]
        return {
            "en": f"{self.colour} {self.form}",
            "jp": colour_jp + form_jp,
            "de": f"{colour_de}{german_ending} {form_de}",
        }[language]

    def draw(self, canvas: ImageDraw.ImageDraw, x: int, y: int, radius: int) -> None:
        fill = COLOURS[self.colour][0]
        half_width = radius // 3
        if self.form in ("bar", "cross"):
            canvas.rectangle((x - half_width, y - radius, x + half_width, y + radius), fill)
        if self.form == "cross":
            canvas.rectangle((x - radius, y - half_width, x + radius, y + half_width), fill)
        if self.form in ("circle", "dot"):
            canvas.circle((x, y), radius, fill)
        if self.form == "ring":
            canvas.circle((x, y), radius, outline=fill, width=half_width)


class Scene(NamedTuple):
    large: Shape
    small: Shape
    ground: str

    def captions(self, language: str) -> list[str]:
        large = self.large.words(language, "er")
        small = self.small.form if language == "en" else self.small.words(language, "en")
        return [template.format(large=large, small=small) for template in TEMPLATES[language]]

    def png(self, rng: random.Random) -> bytes:
        """Draw the large shape in a random corner, and the small one somewhere in the opposite corner."""
        image = Image.new("RGB", (SIDE, SIDE), self.ground)
        canvas = ImageDraw.Draw(image)
        x, y = (LARGE + 1 if rng.random() < 0.5 else SIDE - LARGE - 2 for _ in "xy")
        self.large.draw(canvas, x, y, LARGE)
        play = LARGE - SMALL
        x, y = (SIDE - 1 - centre + round(play * (2 * rng.random() - 1)) for centre in (x, y))
        self.small.draw(canvas, x, y, SMALL)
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

    scenes = {}
    for number in range(1, count + 1):
        large = Shape(pick(COLOURS), pick(LARGE_SHAPES))
        small = Shape(pick(COLOURS), pick(SMALL_SHAPES))
        scenes[f"{number:04}.png"] = Scene(large, small, pick(GROUNDS))
    (root / "scenes").mkdir(parents=True, exist_ok=True)
    for name, scene in scenes.items():
        (root / "scenes" / name).write_bytes(scene.png(rng))
    _write_coco(root, scenes)
    _write_multi30k(root, scenes, rng)


def scenes_folder(count: int) -> Path:
    """Return a data folder of this many scenes, which is cached until this file changes."""
    root = cache_folder() / "scenes" / f"{count}-{file_digest(Path(__file__))[:8]}"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        if not (root / "finished").exists():
            draw_scenes(root, count)
            write_text(root / "finished", "")
    return root
