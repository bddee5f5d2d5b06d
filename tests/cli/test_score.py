"""`repro score` and `repro.score` on text as people have it: the right number, or a clear refusal."""

import html
import random
import re
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

import repro
from repro.data.corpus import SPLITS, Dataset
from repro.data.scenes import scenes_folder
from repro.metrics import evaluate
from repro.metrics.cleaning import Texts, clean, cleaned
from repro.metrics.scoring import measure, scores
from tests.support import CASES, load, run_cli

ORIGINAL = "--protocol", "original"
TEXTS = ["a red kite above the beach", "two goats on a stone wall"]


def score_case(case, references, results, *options):
    files = CASES / case / references, CASES / case / results
    return run_cli("score", *files, "--metrics", "cider", "--json", *options)


def cider(references, results, protocol="original", **options):
    sides = dict(enumerate(references)), dict(enumerate(results))
    return repro.score(*sides, protocol=protocol, metrics=["cider"], **options).scores["cider"]


@pytest.mark.parametrize(
    ("case", "references", "results", "options"),
    [
        ("japanese-other-segmenter", "refs", "results", "--lang ja"),
        ("japanese-other-segmenter", "refs", "results_no_spaces", "--lang ja --protocol plain"),
        ("japanese-one-space", "references", "results", "--lang JA_jp --protocol original"),
        ("japanese-one-space", "references", "clean", "--lang jpn --protocol 2017 --tokenizer tinysegmenter"),
        ("markers-and-accents", "fr-refs", "fr-nfd", "--lang fr --protocol original"),
        ("markers-and-accents", "en-refs", "en-caps", "--protocol original"),
        ("markers-and-accents", "en-refs", "en-caps", "--protocol plain --tokenizer none"),
        ("markers-and-accents", "en-refs", "en-caps", "--protocol plain --tokenizer treebank"),
        ("rescoring-a-run", "refs", "results", "--tokenizer no-punctuation"),
        ("subword-pieces", "refs", "results_joined", "--protocol original"),
        (
            "named-tokenizer-full-stop",
            "references",
            "results",
            "--lang fr --protocol plain --tokenizer whitespace",
        ),
        ("turkish-python-lower", "references", "results", "--lang tr"),
        ("turkish-python-lower", "references", "results", "--lang az --protocol original"),
        ("turkish-python-lower", "references", "results", "--protocol plain"),
        ("quot-refused", "references", "results", ""),
        ("quot-refused", "references", "results", "--tokenizer treebank"),
    ],
)
def test_the_same_words_get_a_perfect_score(case, references, results, options):
    found = score_case(case, f"{references}.json", f"{results}.json", *options.split())
    assert found.json()["cider"] == pytest.approx(10)
    assert found.err == ""


@pytest.mark.parametrize(
    ("case", "references", "results", "options", "cause", "toolkit"),
    [
        ("markers-and-accents", "en-refs", "en-markers", (), "<start>", 7.87),
        ("markers-and-accents", "en-refs", "en-sos", (), "sos", 7.87),
        ("subword-pieces", "refs", "results", (), "@@", 2.23),
        ("moses-entities", "refs", "results", ORIGINAL, "&apos;", 6.00),
        ("chinese-thai-score", "zh-references", "zh-results", ("--lang", "zh"), "Segment", 0),
        ("chinese-thai-score", "th-references", "th-results", ("--lang", "th", *ORIGINAL), "Segment", 0),
    ],
)
def test_refused_text_gets_the_toolkits_number_as_it_is(case, references, results, options, cause, toolkit):
    arguments = case, f"{references}.json", f"{results}.json", *options
    score_case(*arguments).refuses(cause, "--as-is")
    found = score_case(*arguments, "--as-is").json()
    assert found["cider"] == pytest.approx(toolkit, abs=0.005)
    assert "as-is" in found["signature"]


@pytest.mark.parametrize(
    "form",
    [
        "<s> {} </s>",
        "{}<|endoftext|>",
        "[CLS] {} [SEP]",
        "[start] {} [end]",
        "{} <pad> <pad>",
        "startseq {} endseq",
        "start {} end",
        "BOS {} EOS",
        "_GO {} _EOS",
        "{} play ##ing",
        "▁{}",
        "Ġa Ġred Ġkite {}",
        "{} t @-@ shirt",
        "{} girl &#39;s",
        "{} girl & apos ; s",
        "{} caf&eacute;",
        "{} play @@ing",
        "{} play##ing",
        "startofseq {} endofseq",
        "startcap {} endcap",
        "start {}",
        "{} END",
        "(start) {} (end)",
        "{} < / s >",
        "xxbos {}",
        "en_XX {}",
        ">>de<< {}",
    ],
)
def test_other_artefacts_are_refused_on_either_side(form):
    marked = [form.format(text) for text in TEXTS]
    for sides in (TEXTS, marked), (marked, TEXTS), (marked, marked):
        with pytest.raises(repro.InputError, match="scored as words"):
            cider(*sides)


def test_one_marker_among_many_results_is_refused_unless_a_reference_has_it():
    plain = [f"kite number {number} flies" for number in range(200)]
    marked = ["kite <eos> flies high", *plain[1:]]
    with pytest.raises(repro.InputError, match="<eos>"):
        cider(plain, marked)
    assert cider(marked, marked) == pytest.approx(10)


@pytest.mark.parametrize(
    "caption",
    [
        "sos is written in the sand",
        "a car at a dead end",
        "a sign that says 出口 here",
        "a dog [sic] runs off",
        "cans on the endcap of an aisle",
        "a rock&roll; band at gate ###",
    ],
)
def test_ordinary_captions_are_not_taken_for_artefacts(caption):
    assert cider([caption, *TEXTS], [caption, *TEXTS]) == pytest.approx(10)


def test_segmented_vietnamese_holds_no_markers():
    captions = ["con_chó chạy trên bãi_biển", "cô_gái đang đi xe_đạp"]
    assert cider(captions, captions, language="vi") == pytest.approx(10)


def test_an_unknown_word_is_a_wrong_word_and_no_marker():
    assert 0 < cider(TEXTS, ["a <ukn> kite above the beach", "two [UNK] on a stone wall"]) < 10
    assert cider(TEXTS, [f"{text} <unk>" for text in TEXTS]) == pytest.approx(10)  # the 2017 code deletes it


def test_raw_results_are_tokenised_as_the_references_are():
    texts = ["The girl's kite isn't up.", "Two goats, one wall, no grass."]
    for protocol in "original", "plain":
        assert cider(texts, texts, protocol) == pytest.approx(10)
    assert cider(texts, texts, "plain", tokenizer="no-punctuation") == pytest.approx(10)
    assert cider(texts, map(str.lower, texts), tokenizer="treebank") == pytest.approx(10)


WORDS = (
    "A The Two a the dog's isn't Mr. St. U.K. B. no. etc. 5 1/2 1,5 . ... , ; ! \" (red) - t-shirt & &amp; "
    "<unk> <ukn> Straße ΟΔΟΣ İki Irmak i\u0307ki e\u0301le\u0300ve 猫が います。 ki\u200bte ❤\ufe0f \n"
)
FIRST_WORDS = "A", "The", "a", "5"  # the PTB tokenizer reads an abbreviation by the word after it
LAST_WORDS = "B.", "no.", "dog.", "<unk>"
LANGUAGES = "en", "ja", "de", "tr"
CHOICES = [
    (language, protocol, tokenizer)
    for protocol in ("coco", "original", "plain")
    for number, tokenizer in enumerate(
        [None, "none", "treebank", "tinysegmenter", "whitespace", "no-punctuation"]
    )
    for language in ([LANGUAGES[number % 4]] if protocol == "coco" else LANGUAGES)  # Java is slow to start
]


def odd_captions(seed, protocol):
    """Each has four words of its own, without which CIDEr cannot reach 10."""
    draw = random.Random(seed)
    words = [word for word in WORDS.split(" ") if protocol == "coco" or word != "&amp;"]
    return [
        " ".join(
            [
                draw.choice(FIRST_WORDS),
                *draw.choices(words, k=4),
                f"k{n}a、 1{n} k{n}c、 2{n}",
                draw.choice(LAST_WORDS),
            ]
        )
        for n in range(40)
    ]


@pytest.mark.parametrize(("language", "protocol", "tokenizer"), CHOICES)
def test_identical_text_is_perfect_and_no_caption_bears_on_another(
    language, protocol, tokenizer, monkeypatch
):
    scored = []
    monkeypatch.setattr(
        evaluate, "measure", lambda sets, metrics: scored.extend(sets) or measure(sets, metrics)
    )
    options = {
        "language": language,
        "protocol": protocol,
        "tokenizer": tokenizer,
        "metrics": ["bleu4", "cider"],
    }
    captions = odd_captions(f"{language} {protocol} {tokenizer}", protocol)
    for form in str, str.lower:
        # Every other caption stays, among neighbours that are new, and perhaps look tokenised.
        captions[1::2] = map(form, odd_captions(form.__name__, protocol)[1::2])
        captions[::2] = map(str.lower, captions[::2])
        side = dict(enumerate(captions))
        perfect = repro.score(side, side, **options).scores
        assert perfect == {"bleu4": pytest.approx(1), "cider": pytest.approx(10)}
    first, second = scored
    assert first.candidates[::2] == second.candidates[::2]
    assert first.candidates[1::2] != second.candidates[1::2]


@pytest.mark.parametrize(
    ("results", "options"),
    [
        ("lower", "--tokenizer treebank --protocol plain"),
        ("capital", "--tokenizer treebank --protocol plain"),
        ("zero-width", "--protocol original"),
    ],
)
def test_neither_a_capital_nor_an_invisible_character_changes_the_score(results, options):
    found = score_case("one-capital", "references.json", f"{results}.json", *options.split())
    assert found.json()["cider"] == pytest.approx(3.73, abs=0.005)


@pytest.mark.parametrize("mark", "\u00ad\u200b\u200e\u200f\u202c\u2060\u2069\ufe0f\ufeff")
def test_invisible_characters_are_dropped_in_scoring_and_in_training(mark):
    marked = [f"{mark}{text[:4]}{mark}{text[4:]} {mark}" for text in TEXTS]
    assert cider(TEXTS, marked) == cider(marked, TEXTS, "plain") == pytest.approx(10)
    raw = {split: {"1": [f"e{mark}\u0301te{mark} {mark}"], "2": ["a"]} for split in SPLITS}
    assert Dataset.tokenised("fr", raw, {}, "whitespace").training_captions()[0] == ["éte"]


def test_invisible_characters_that_are_spelling_stay():
    words = ["می\u200cروم", "क्\u200dष", "สุนัข", "วิ่ง"]
    raw = {split: {"1": ["{} {} {}\u200b{}".format(*words)], "2": ["a"]} for split in SPLITS}
    assert Dataset.tokenised("fa", raw, {}, "whitespace").training_captions()[0] == words


def test_a_repeated_key_is_refused_unless_its_values_agree(tmp_path):
    score_case("one-capital", "references.json", "repeated-key.json", *ORIGINAL).refuses(
        "repeated-key.json", "'caption'", "a man on a horse."
    )
    text = (CASES / "one-capital/references.json").read_text()
    path = tmp_path / "references.json"
    path.write_text(text.replace('"image_id": 3,', '"image_id": 3, "image_id": 3,'))
    assert score_case("one-capital", path, "lower.json", *ORIGINAL).code == 0
    path.write_text(text.replace('"image_id": 3,', '"image_id": 2, "image_id": 3,'))
    score_case("one-capital", path, "lower.json", *ORIGINAL).refuses("references.json", "'image_id'")


def test_as_is_keeps_empty_references_as_the_toolkit_does():
    found = score_case("as-is-empty-reference", "references.json", "results.json", "--as-is").json()
    assert (found["cider"], found["skipped_references"]) == (pytest.approx(4.909, abs=5e-4), 0)

    references = {0: ["a red kite above the beach", ""], 1: [""], 2: TEXTS}
    results = {0: ["a kite"], 1: ["two goats"], 2: TEXTS[1:]}
    theirs = (
        Bleu(4).compute_score(references, results, verbose=0)[0],
        Cider().compute_score(references, results)[0],
    )
    ours = repro.score(references, results, protocol="original", as_is=True).scores
    assert list(ours.values()) == pytest.approx([*theirs[0], theirs[1]])


def test_entities_pass_under_coco_if_the_ptb_tokenizer_reads_them():
    escaped = [
        f"the dog&{name};s toy" for name in ("amp", "apos", "quot", "lt", "gt", "nbsp", "mdash", "ndash")
    ]
    assert all(map(evaluate.PTB_ENTITIES.search, escaped))
    tokens = clean([*escaped, *map(html.unescape, escaped)], "coco")
    assert tokens[: len(escaped)] == tokens[len(escaped) :]
    for entity, protocol in ("&#39;", "coco"), ("&amp;quot;", "coco"), ("&quot;", "plain"):
        with pytest.raises(repro.InputError, match="XML entities"):
            cider(TEXTS, [f"{text} {entity}" for text in TEXTS], protocol)


def test_the_marks_of_an_emoji_are_no_letters():
    found = score_case("emoji-selector-refused", "references.json", "results.json")
    assert (found.json()["cider"], found.err) == (pytest.approx(9.6139, abs=5e-5), "")
    assert cider(
        [f"{text} 1" for text in TEXTS], [f"{text} 1\ufe0f\u20e3" for text in TEXTS], "coco"
    ) == pytest.approx(10)


def test_turkish_capitals_keep_their_dots():
    references = ["iki inek su içiyor", "ırmak boyunca koşan köpek"]
    results = ["İki inek su içiyor", "Irmak boyunca koşan köpek"]
    assert cider(references, results, language="tr") == pytest.approx(10)


def test_japanese_scores_alike_however_either_side_is_spaced():
    references = ["白い猫が机の上で寝ている", "男性がTシャツを着て立っている"]
    results = ["黒い猫が机の上で寝ている", "男性がTシャツを着て座っている"]
    expected = cider(references, results, language="ja")
    assert 0 < expected < 10
    for space in " ", "\u3000":
        assert cider(references, map(space.join, results), language="ja") == expected
        assert cider(map(space.join, references), results, language="ja") == expected


def test_unsegmented_text_is_known_by_its_script_and_not_by_its_length():
    assert cider(["kite", "goats"], ["kite", "goats"]) > 0
    segmented = ["一只 红色 的 风筝 ， 在 海边 飞", "两只 山羊 站在 石墙 上 。"]
    assert cider(segmented, segmented, language="zh") == pytest.approx(10)
    with pytest.raises(repro.InputError, match="results have no spaces"):
        cider(segmented, ["一只红色的大风筝 在海边飞", "两只山羊站在石墙上 休息"], language="zh")


def test_the_2017_slip_is_kept_for_english_and_japanese_alone():
    files = "markers-and-accents", "pt-refs.json", "pt-wrong.json", *ORIGINAL
    assert score_case(*files, "--lang", "pt").json()["cider"] < 3
    score_case(*files).refuses("ã", "--lang")
    assert score_case(*files, "--as-is").json()["cider"] == pytest.approx(10)
    with pytest.raises(repro.InputError, match="--lang"):
        cider(TEXTS, ["um cão na praia", "duas cabras"])
    as_english = score_case(*files, "--lang", "en")
    assert as_english.json()["cider"] == pytest.approx(10)
    assert "ã" in as_english.err


def test_other_languages_keep_the_words_of_two_lines_apart():
    assert cider([text.replace(" ", "\n") for text in TEXTS], TEXTS, language="de") == pytest.approx(10)


def test_a_script_that_the_ptb_tokenizer_mangles_is_refused():
    khmer = ["ឆ្កែ រត់ លើ ស្មៅ", "ឆ្មា ដេក លើ តុ"]
    with pytest.raises(repro.InputError, match="deletes letters"):
        cider(khmer, khmer, "coco", language="km")
    assert cider(khmer, khmer, "plain", language="km") == pytest.approx(10)


def test_training_captions_are_composed_and_checked_as_scored_ones_are():
    def dataset(caption, tokenizer="treebank+punkt"):
        raw = {split: {f"{split}{number}": [caption] for number in range(2)} for split in SPLITS}
        return Dataset.tokenised("fr", raw, {}, tokenizer)

    assert dataset(unicodedata.normalize("NFD", "Un élève.")).training_captions()[0] == ["un", "élève"]
    for caption, cause in (
        ("<start> un chat", "<start>"),
        ("un ch@@ at", "@@"),
        ("两只山羊站在墙上", "Segment"),
    ):
        with pytest.raises(repro.InputError, match=cause):
            dataset(caption, "no-punctuation")


@pytest.mark.parametrize("protocol", ["original", "plain"])
@pytest.mark.parametrize("tokenizer", ["treebank+punkt", "tinysegmenter", "whitespace", "no-punctuation"])
def test_a_runs_tokens_are_not_tokenised_again(tokenizer, protocol):
    """Any sequence of a vocabulary's words, such as one that ends in a full stop, gets the run's number."""
    captions = [
        "A dog's toy. It's \"red\".",
        "Mr. Li can't go . . .",
        "猫が机の上にいます。",
        "St. Ives (U.K.) 1,5",
    ]
    captions += ["two goats", "a kite"]
    raw = {split: {str(number): [text] for number, text in enumerate(captions)} for split in SPLITS}
    data = Dataset.tokenised("en", raw, {}, tokenizer)
    words = ["<ukn>", *(word for caption in data.training_captions() for word in caption if word.isascii())]
    generator = np.random.default_rng(0)
    results = [" ".join(generator.choice(words, 30)) for _ in captions]
    (statistics,) = measure(cleaned([Texts(data.references("test"), results)], protocol), ["cider"])
    found = cider(captions, results, protocol, tokenizer=tokenizer, tokenized=True)
    assert found == scores(statistics, ["cider"])["cider"]


@pytest.mark.parametrize("language", ["en", "jp"])
def test_the_flags_of_a_runs_signature_give_its_number(language, tokens_run):
    cells = load(tokens_run / "table1.json")["cells"]
    (cell,) = [c for c in cells if (c["row"], c["language"], c["metric"]) == (language, language, "bleu1")]
    named = dict(part.split(":") for part in cell["signature"].split("|"))
    flags = "--lang", language, "--tokenizer", named["tok"], "--protocol", named["clean"], "--json"
    references = scenes_folder(80) / f"scenes_{language}.json"
    results = tokens_run / f"rows/{language}/seed-0/test.{language}.json"
    run_cli("score", references, results, *flags).refuses("has no result", "--subset")
    found = run_cli("score", references, results, *flags, "--subset", "--tokenized").json()
    assert found["signature"].endswith("|text:tokenized")
    assert found["images"] == 12
    assert found["bleu1"] == cell["by_seed"][0] > 0


def test_an_image_that_is_listed_for_each_caption():
    found = score_case("images-listed-per-caption", "references.json", "results.json").json()
    assert found["cider"] == pytest.approx(5.8013, abs=1e-4)


@pytest.mark.parametrize("protocol", ["coco", "original"])
def test_a_reference_that_cleaning_empties(protocol):
    references = {0: [TEXTS[0], "..."], 1: ["?", TEXTS[1]]}
    found = repro.score(references, dict(enumerate(TEXTS)), protocol=protocol, metrics=["cider"])
    assert found.scores == {"cider": pytest.approx(10)}
    assert found.skipped_references == 2
    files = "references-only-punctuation", "one-image.json", "results.json"
    score_case(*files, "--protocol", protocol).refuses("image 2")


def test_meteors_limit_is_met_before_it_starts(monkeypatch):
    monkeypatch.setenv("REPRO_JAVA", "/no/java")
    with pytest.raises(repro.InputError, match=r"(?s)limit of 300.*has 1,600"):
        repro.score({0: "a dog"}, {0: "a " * 1600}, protocol="original", metrics=["meteor"])


@pytest.mark.parametrize(
    ("case", "references", "cause"),
    [
        ("karpathy-and-token-files", "dataset_flickr30k.json", "Karpathy"),
        ("karpathy-and-token-files", "results_20130124.token", "another form"),
        ("results-other-keys", "refs.json", "prediction"),
    ],
)
def test_another_format_is_named_in_one_line_with_the_one_that_is_wanted(case, references, cause):
    found = score_case(case, references, "results.json")
    found.refuses(cause, "COCO's JSON")
    assert len(found.err.splitlines()) == 1
    assert not re.search("Mend|--subset", found.err)


@pytest.mark.parametrize("subset", [True, False])
def test_results_under_file_names_share_no_id(subset):
    with pytest.raises(repro.InputError, match=r"shares no image id.*a\.png"):
        repro.score(dict(enumerate(TEXTS)), {"a.png": "a kite", "b.png": "goats"}, subset=subset)


def test_a_subset_needs_results_and_references_for_all_of_them():
    for results, cause in ({}, "no results"), ({0: "a kite", 9: "a dog"}, "9 has no references"):
        with pytest.raises(repro.InputError, match=cause):
            repro.score(dict(enumerate(TEXTS)), results, subset=True)


def test_paths_parsed_json_and_mappings_score_alike():
    files = [CASES / "rescoring-a-run" / name for name in ("refs.json", "results.json")]
    references, results = map(load, files)
    mappings = (
        {np.int64(note["image_id"]): [note["caption"]] for note in references["annotations"]},
        {str(result["image_id"]): result["caption"] for result in results},
    )
    forms = files, map(str, files), (references, results), mappings
    first, *others = (repro.score(*form, protocol="original") for form in forms)
    assert others == [first] * 3
    assert list(first.scores) == ["bleu1", "bleu2", "bleu3", "bleu4", "cider"]


@pytest.mark.parametrize("option", ["protocol", "tokenizer", "metrics"])
def test_an_unknown_choice_is_named(option):
    score_case("rescoring-a-run", "refs.json", "results.json", f"--{option}", "mecab").refuses("'mecab'")


def test_importing_and_scoring_load_no_chainer():
    script = (
        "import sys, repro\n"
        "assert 'numpy' not in sys.modules\n"
        "repro.score({1: 'a kite', 2: 'a goat'}, {1: 'a kite', 2: 'a goat'}, protocol='plain')\n"
        "assert 'chainer' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
