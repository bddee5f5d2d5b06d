"""Caption files and images as people really have them."""

import gzip
import io
import json
import shutil
import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from repro.data import folder as folder_module
from repro.data import pixels
from repro.data.coco import read_captions, read_results
from repro.data.corpus import MAX_CAPTION_CHARACTERS
from repro.data.folder import DataFolder, Entry
from repro.data.images import load_grid
from repro.data.multi30k import file_names, multi30k_dataset, read_multi30k
from repro.data.pixels import decode_image
from repro.data.scenes import scenes_folder
from repro.data.selection import Selection
from repro.data.tokenizers import TOKENIZERS
from repro.data.vocabulary import UNKNOWN, Vocabulary
from repro.errors import InputError
from repro.experiment.plan import open_experiment
from repro.papers import load_recipe
from tests.support import load, plan_of, save

FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "trailing blank lines": lambda text: (text + "\n \n").encode(),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
CAPTIONS = st.text(st.characters(exclude_categories=["Cs"]), max_size=30)


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(scenes_folder(30), tmp_path / "my data")


def plan(name, data, *changes):
    small = ["split.validation=4", "split.test=4"] if name == "artificial-tokens" else []
    return plan_of(load_recipe(f"{name}-demo", ["data.scenes=0", *small, *changes]), data)


def seen(plan):
    return {key: data.digest() for key, data in plan.corpus.datasets.items()}, list(
        plan.image_digests.values()
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("paper", ["artificial-tokens", "cycle-attn"])
def test_forms_of_text_give_the_same_corpus(data, paper, form):
    clean = seen(plan(paper, data))
    for path in [*data.glob("*.json"), *data.glob("multi30k/data/*/*/*")]:
        path.write_bytes(FORMS[form](path.read_text(encoding="utf-8")))
    assert seen(plan(paper, data)) == clean


def test_ids_as_strings_extra_keys_and_capital_suffixes(data):
    clean, document = seen(plan("artificial-tokens", data)), load(data / "scenes_jp.json")
    document["images"] = [image | {"id": str(image["id"]), "license": 3} for image in document["images"]]
    save(data / "scenes_jp.json", document | {"info": {"year": 2014}})
    for path in (data / "scenes").iterdir():
        path.rename(path.with_suffix(".PNG"))
    assert seen(plan("artificial-tokens", data)) == clean


@pytest.mark.parametrize("layout", ["subfolders", "zips"])
def test_usual_layouts(data, layout):
    clean = [seen(plan(paper, data)) for paper in ("artificial-tokens", "cycle-attn")]
    moves = {
        "scenes": "images",
        "scenes_en.json": "annotations",
        "scenes_jp.json": "annotations",
        "multi30k": "",
    }
    for name, parent in moves.items():
        if layout == "zips":
            shutil.make_archive(data / name.removesuffix(".json"), "zip", data, name)
            shutil.move(data / name, data.parent)
        else:
            (data / parent).mkdir(exist_ok=True)
            (data / name).rename(data / parent / name.replace("multi30k", "dataset"))
    if layout == "zips":
        with zipfile.ZipFile(data / "scenes.zip", "a") as archive:
            archive.writestr("__MACOSX/scenes/._0001.png", "junk")
    assert [seen(plan(paper, data)) for paper in ("artificial-tokens", "cycle-attn")] == clean


def test_multi30k_names_every_problem_at_once(data):
    task = data / "multi30k/data/task1"
    (task / "raw/val.de").write_text("nur eine Zeile\n")
    (task / "raw/train.de").write_bytes(b"gut\ngr\xfcn\n")
    (task / "image_splits/test_2016_flickr.txt").write_text("0004.png\n0001.png\n0006.png\n")
    with pytest.raises(InputError) as error:
        read_multi30k(DataFolder(data), "multi30k", 1, "de")
    for phrase in (
        "val.de has 1 lines",
        "lists 3 images",
        "train.de, line 2: undecodable",
        "line 2: 0001.png is already in the val",
    ):
        assert phrase in str(error.value)


def test_an_empty_caption_is_skipped_and_counted(data):
    path = data / "multi30k/data/task1/raw/train.de"
    lines = path.read_text(encoding="utf-8").splitlines()
    path.write_text("\n".join(["@@", *lines[1:-1], ""]) + "\n", encoding="utf-8")
    dataset = plan("cycle-attn", data).corpus.datasets["de"]
    assert (dataset.skipped, len(dataset.training_pairs())) == (2, len(lines) - 2)


@pytest.mark.parametrize(
    "place", ["dataset-master", "multi30k/dataset-master", "dataset-master/dataset-master"]
)
def test_githubs_zip_of_multi30k_is_found_unpacked(place, data, tmp_path):
    shutil.copytree(data / "multi30k", tmp_path / "other" / place)
    first, second = (
        read_multi30k(DataFolder(root), "multi30k", 1, "de") for root in (data, tmp_path / "other")
    )
    assert first == second


def test_a_few_captions_of_unlisted_images_are_skipped_and_many_refused(tmp_path):
    def read(listed):
        images = [{"id": id, "file_name": f"{id}.jpg"} for id in range(listed)]
        notes = [{"image_id": id, "caption": text} for id in range(100) for text in "ab"]
        return read_captions(Entry(save(tmp_path / "c.json", {"images": images, "annotations": notes})))

    assert list(read(99).captions) == list(range(99)) and read(99).unlisted == 2
    with pytest.raises(InputError, match="image 98 has captions, but is not in the list"):
        read(98)


def test_coco_names_every_problem_at_once(tmp_path):
    images = [
        {"id": 1, "file_name": "a.jpg"},
        {"id": "1", "file_name": "b.jpg"},
        {"id": 2, "file_name": "a.jpg"},
        {},
    ]
    notes = [
        {"image_id": 9, "caption": "x"},
        {"image_id": 1},
        {"image_id": 1, "caption": "x" * (MAX_CAPTION_CHARACTERS + 1)},
    ]
    with pytest.raises(InputError) as error:
        read_captions(Entry(save(tmp_path / "c.json", {"images": images, "annotations": notes})))
    for phrase in (
        "image 1 is listed twice",
        "a.jpg is listed under 2",
        "image 4 needs",
        "image 9 has",
        "annotation 2",
        "limit",
    ):
        assert phrase in str(error.value)


def test_results_must_cover_the_references_exactly(tmp_path):
    results = [{"image_id": id, "caption": "x"} for id in (1, "1", 4)]
    with pytest.raises(
        InputError, match=r"(?s)image 2 has no result.*image 4 has no references.*image 1 has 2 results"
    ):
        read_results(Entry(save(tmp_path / "r.json", results)), [1, 2])


def test_a_file_over_the_limit_is_refused_even_if_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "MAX_TEXT_BYTES", 1 << 20)
    (tmp_path / "big.gz").write_bytes(gzip.compress(bytes(3 << 20)))
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        Entry(tmp_path / "big.gz").text()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["images", "annotations", "id", "image_id", "caption", "file_name"]), inner
        )
    ),
)


@given(images=JSON, annotations=JSON)
def test_any_json_is_read_or_refused(tmp_path_factory, images, annotations):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    try:
        captions = read_captions(Entry(path)).captions
    except InputError as error:
        assert "any.json" in str(error)
    else:
        assert sum(map(len, captions.values())) == len(annotations)


@given(st.dictionaries(st.integers(0, 99), st.lists(CAPTIONS, min_size=1, max_size=3)))
def test_coco_captions_come_back_as_written(tmp_path_factory, captions):
    images = [{"id": id, "file_name": f"{id}.jpg"} for id in captions]
    notes = [{"image_id": str(id), "caption": text} for id in sorted(captions) for text in captions[id]]
    path = save(tmp_path_factory.getbasetemp() / "written.json", {"images": images, "annotations": notes})
    assert list(read_captions(Entry(path)).captions.items()) == list(captions.items())


@given(st.lists(CAPTIONS.filter(lambda text: not set(text) & set("\r\n\0\ufeff")), min_size=1, max_size=4))
def test_no_character_shifts_a_multi30k_line(tmp_path_factory, lines):
    root = tmp_path_factory.getbasetemp() / "lines"
    for split in "train", "val", "test":
        listing, (captions,) = file_names(1, "de", split)
        for name, texts in (listing, [f"{split}{n}.jpg" for n in range(len(lines))]), (captions, lines):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes("".join(f"{text}\n" for text in texts).encode())
    assert list(read_multi30k(DataFolder(root), "multi30k", 1, "de")["val"].values()) == [
        [line] for line in lines
    ]


@given(CAPTIONS)
def test_tokenizers_keep_the_letters_and_give_no_empty_token(caption):
    def letters(text):
        return [letter for letter in text.lower() if "a" <= letter <= "z" or "ぁ" <= letter <= "お"]

    for name, tokenize in TOKENIZERS.items():
        tokens = tokenize(caption)
        assert all(tokens)
        if name != "no-punctuation":  # which composes accents
            assert letters("".join(tokens)) == letters(caption)


@given(CAPTIONS)
def test_cleaning_twice_changes_nothing(caption):
    tokens = TOKENIZERS["no-punctuation"](caption)
    assert TOKENIZERS["no-punctuation"](" ".join(tokens)) == tokens


def test_a_caption_cannot_speak_for_a_mark():
    vocabulary = Vocabulary.build(["<eos>", "a", "<en>"], UNKNOWN, ["en", "jp"])
    ids = vocabulary.encode(["a", "<eos>", "<en>"], "jp")
    assert [vocabulary.words[id] for id in ids] == ["<jp>", "a", "<unk>", "<unk>", "<eos>"]


def test_real_multi30k_has_the_known_counts(real_data):
    corpus = open_experiment(load_recipe("cycle-attn"), real_data).read_corpus(images=())
    assert corpus.not_the_papers == []
    assert [check.ours for check in corpus.checks] == [29_000, 1_014, 1_000]
    raw = read_multi30k(DataFolder(real_data), "multi30k", 1, "de")
    german = multi30k_dataset(raw, "de", "de", "no-punctuation", Selection())
    assert (sum(map(len, german.training_captions())), german.skipped) == (322_278, 2)


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "CMYK", "I;16"])
def test_image_modes_give_the_same_pixels(mode):
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(GREY).convert(mode)
    )
    raw = encoded(image, "TIFF" if mode == "CMYK" else "PNG")
    assert np.array_equal(decode_image(raw, "photo.jpg", upright=True), np.dstack([GREY] * 3))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L"])
def test_transparency_is_put_on_white(mode):
    """A black drawing on a transparent ground, by an alpha channel or by one transparent colour."""
    ink = GREY > 100
    if mode in ("RGBA", "LA"):
        image = Image.fromarray(np.dstack([0 * GREY, 255 * ink]).astype(np.uint8)).convert(mode)
        raw = encoded(image)
    else:
        raw = encoded(Image.fromarray(np.uint8(~ink)).convert(mode), transparency=1)
    assert np.array_equal(decode_image(raw, "x", upright=True), np.dstack([255 * ~ink] * 3))


def test_a_transparent_grey_of_16_bits_is_put_on_white():
    raw = encoded(Image.fromarray(np.uint16([[0, 25_600]])), transparency=0)
    assert np.asarray(decode_image(raw, "x", upright=True))[0, :, 0].tolist() == [255, 100]


def png_with_16_bit_colours(values):
    """Pillow cannot write one, so a grey PNG of three times the width gets another header."""
    raw = encoded(Image.fromarray(values.astype(np.uint16).repeat(3, axis=1)))
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
    return raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:]


@pytest.mark.parametrize(
    "raw",
    [
        encoded(Image.fromarray(np.dstack([0 * GREY + 255, GREY]))),
        encoded(Image.fromarray(GREY.astype(np.uint16) * 16)),
        encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"),
        encoded(Image.fromarray(GREY * np.float32(257)), "TIFF"),
        encoded(Image.fromarray(GREY.astype(np.int32) - 100), "TIFF"),
        png_with_16_bit_colours(GREY),
    ],
    ids=["white on transparent", "12 bits", "0 to 1", "large floats", "negative", "low 16-bit colours"],
)
def test_a_picture_that_conversion_would_lose_is_refused(raw):
    with pytest.raises(InputError, match=r"flat|outside the range"):
        decode_image(raw, "x", upright=True)


def stored(array):
    stream = io.BytesIO()
    np.savez(stream, array)
    return stream.getvalue()


def test_a_grids_axes_are_read_from_its_shape():
    grid = np.arange(2 * 2 * 5).reshape(2, 2, 5)
    first = grid.transpose(2, 0, 1)
    for array in grid, grid[None], grid.reshape(4, 5), first, first[None], first.reshape(5, 4):
        assert np.array_equal(load_grid(stored(array), "x", 2, 5), grid.reshape(4, 5))
    for shape in (5,), (1, 5), (5, 1, 1):
        assert load_grid(stored(np.ones(shape)), "x", 1, 5).shape == (1, 5)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((4, 4), "first or last"), ((16,), "is not"), ((2, 4, 2), "is not"), ((2, 8), "is not")],
)
def test_a_shape_that_fits_both_ways_or_neither_is_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        load_grid(stored(np.ones(shape)), "x", 2, 4)


def test_exif_rotation_follows_the_setting():
    exif = Image.Exif()
    exif[0x0112] = 6
    raw = encoded(Image.fromarray(GREY), exif=exif)
    assert [decode_image(raw, "x", upright).size for upright in (True, False)] == [(4, 6), (6, 4)]


def test_damaged_and_huge_images_are_refused(monkeypatch):
    whole = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    with pytest.raises(InputError, match=r"cut\.jpg: .*truncated"):
        decode_image(whole[: len(whole) // 2], "cut.jpg", upright=True)
    monkeypatch.setattr(pixels, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="over the limit"):
        decode_image(whole, "big.jpg", upright=True)
