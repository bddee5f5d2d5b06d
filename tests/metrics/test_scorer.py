"""Our scores against pycocoevalcap's own classes, and against that toolkit's known faults."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pycocoevalcap
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from repro.metrics import java
from repro.metrics.cleaning import Texts, clean, cleaned
from repro.metrics.meteor import meteor, meteor_counts
from repro.metrics.registry import METEOR, METRICS
from repro.metrics.scoring import measure
from tests.support import run_cli, save

REFERENCES = [
    ["Ein Mann läuft über die Straße.", "Männer laufen"],
    ["A child is running in the park, isn't he?"],
    ["zwei hunde spielen im schnee"],
    ["die frau (links) trägt 1 1/2 hüte"],
    ["eine katze"],
    ["ein großes haus am see"],
]
CANDIDATES = [
    "ein mann laufen auf der <unk>",
    "a kid runs at a park",
    "zwei hunde spielen im schnee",
    "hüte trägt die frau",
    "",
    "see",
]
TOOLKIT = Path(next(iter(pycocoevalcap.__path__)))


@pytest.fixture
def files(tmp_path):
    notes = [{"image_id": id, "caption": text} for id, texts in enumerate(REFERENCES) for text in texts]
    results = [{"image_id": str(id), "caption": text} for id, text in enumerate(CANDIDATES)]
    return save(tmp_path / "references.json", {"annotations": notes}), save(
        tmp_path / "results.json", results[::-1]
    )


def test_equal_to_the_toolkit_under_a_german_locale_and_a_path_with_spaces(files, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(java.java_program()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Dfile.encoding=UTF-8")
    # The toolkit's own class fails under a path with a space, and then hangs.
    plain = shutil.copytree(TOOLKIT, tmp_path / "tools", ignore=shutil.ignore_patterns("spice", "tmp*"))
    monkeypatch.setattr("pycocoevalcap.meteor.meteor.__file__", str(plain / "meteor/meteor.py"))
    sides = dict(enumerate(REFERENCES)), {id: [text] for id, text in enumerate(CANDIDATES)}
    texts = [
        PTBTokenizer().tokenize({id: [{"caption": t} for t in ts] for id, ts in side.items()})
        for side in sides
    ]
    theirs = [
        *Bleu(4).compute_score(*texts, verbose=0)[0],
        Cider().compute_score(*texts)[0],
        Meteor().compute_score(*texts)[0],
    ]

    moved = plain.rename(tmp_path / "my tools")
    monkeypatch.setattr(pycocoevalcap, "__path__", [str(moved)])
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    ours = run_cli("score", *files, "--lang", "de", "--json").json()
    assert [ours[metric] for metric in METRICS] == pytest.approx(theirs, abs=1e-9)
    assert (
        "nrefs:1-2|" in ours["signature"]
        and "meteor:1.5,en,exact+stem+synonym+paraphrase" in ours["signature"]
    )
    assert [child for child in psutil.Process().children(recursive=True) if child.name() == "java"] == []


def test_german_meteor_equals_javas_own_total(tmp_path):
    references = [texts[0].lower() for texts in REFERENCES]
    for name, lines in ("candidates", CANDIDATES), ("references", references):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    command = [
        java.java_program(),
        *java.FIXED_OPTIONS,
        "-jar",
        TOOLKIT / "meteor/meteor-1.5.jar",
        "candidates",
        "references",
    ]
    printed = subprocess.check_output(
        [*command, "-l", "de", "-norm", "-m", "exact stem"], cwd=tmp_path, text=True
    )
    counts = meteor_counts([[text] for text in references], CANDIDATES, "de")
    assert meteor(counts.sum(0), "de") == pytest.approx(float(printed.split()[-1]), abs=1e-9)


def test_no_character_shifts_or_splits_a_caption():
    breaks = "\r", "\n", "\r\n", "\u2028", "\u2029", "\x0b", "\x0c", "\x85"
    assert clean([*(f"a{mark}b" for mark in breaks), "", "last"], "coco") == ["a b"] * len(breaks) + [
        "",
        "last",
    ]
    odd = meteor_counts(
        [["ein ||| hund"], ["eine\rkatze"], ["haus"]], ["ein hund", "eine ||| katze", "haus"], "de"
    )
    assert meteor(odd, "de").tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("echo heap >&2; exit 1", "heap"),
        ("exec sleep 60", "no answer"),
        ("head -n 1", "1 of 6 lines"),
        ("sed s/.*/Error/", "not counts"),
    ],
)
def test_a_failing_java_is_an_error_and_never_a_score(script, phrase, tmp_path, monkeypatch):
    (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("REPRO_JAVA", str(tmp_path / "java"))
    monkeypatch.setattr(java, "SECONDS_TO_START", 0.5 if "sleep" in script else 60)
    with pytest.raises(java.ScorerError, match=phrase):
        measure([Texts(REFERENCES, CANDIDATES)], ["meteor"])


def test_the_2017_protocol_needs_no_java(files, monkeypatch):
    monkeypatch.setenv("REPRO_JAVA", "/no/java")
    found = run_cli("score", *files, "--protocol", "original", "--json").json()
    assert "meteor" not in found and 0 < found["bleu4"] < found["bleu1"] < 1
    run_cli("score", *files).refuses("cannot start /no/java")


def test_cider_of_one_image_is_refused(tmp_path):
    one = [{"image_id": 1, "caption": "a dog"}]
    paths = save(tmp_path / "a.json", {"annotations": one}), save(tmp_path / "b.json", one)
    run_cli("score", *paths, "--protocol", "original").refuses("always 0")
    assert (
        run_cli("score", *paths, "--protocol", "original", "--metrics", "bleu1", "--json").json()["bleu1"]
        > 0.99
    )


def test_sets_that_are_scored_together_do_not_mix(monkeypatch):
    """METEOR runs in German mode, which starts ten times faster."""
    german = METEOR._replace(statistics=partial(meteor_counts, language="de"))
    monkeypatch.setitem(METRICS, "meteor", METRICS["meteor"]._replace(scorer=german))
    sets = [
        Texts(REFERENCES, CANDIDATES),
        Texts(REFERENCES[::-1], CANDIDATES[::-1]),
        Texts(REFERENCES[:3], CANDIDATES[3:]),
    ]
    forwards, backwards, few = measure(cleaned(sets, "original"), METRICS)
    (alone,) = measure(cleaned(sets[2:], "original"), METRICS)
    assert list(few) == ["bleu", "cider", "meteor"]
    for name in few:
        assert few[name].tolist() == alone[name].tolist()
        assert backwards[name].tolist() == forwards[name][::-1].tolist()
