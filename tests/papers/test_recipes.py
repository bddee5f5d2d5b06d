import ast
import re
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from repro.errors import InputError
from repro.experiment.comparability import comparability
from repro.files import configs_folder
from repro.papers import PAPERS, load_recipe
from repro.papers.base import Corpus
from repro.recipe import flatten, read_toml, shipped_recipes
from repro.report.writing import departures
from repro.settings import matches, settings_table
from tests.data.test_readers import FORMS
from tests.support import ROOT

SOURCE = [
    path
    for path in (ROOT / "repro").rglob("*.*")
    if path.suffix in (".py", ".jinja") and "_vendor" not in path.parts
]


def unsourced(text):
    assignments = (line for line in text.splitlines() if re.match(r"[\w.]+ *=", line))
    return [line for line in assignments if not re.search(r"# (paper|released code|our choice)", line)]


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_value_says_where_it_comes_from(name):
    assert unsourced(shipped_recipes()[name].read_text(encoding="utf-8")) == []
    assert unsourced("beam = 5 # seemed good") != []


def attributes_read_by_the_code():
    """Each `section.key` that the source loads, where the section is an attribute or a variable."""
    nodes = (
        node for path in SOURCE if path.suffix == ".py" for node in ast.walk(ast.parse(path.read_bytes()))
    )
    loads = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load))
    return {(getattr(node.value, "attr", getattr(node.value, "id", None)), node.attr) for node in loads}


def test_every_key_is_read_from_its_own_section():
    keys = {key for name in shipped_recipes() for key in flatten(load_recipe(name).settings())}
    wanted = {tuple(key.split(".")[:2]) if "." in key else ("recipe", key) for key in keys}
    assert wanted - attributes_read_by_the_code() == set()
    with pytest.raises(InputError, match=r"train\.momentum is not a setting"):
        load_recipe("cycle-attn", ["train.momentum=1"])


@pytest.mark.parametrize("name", PAPERS)
def test_departures_name_real_settings_and_the_manual_has_every_setting(name):
    settings = flatten(load_recipe(name).settings())
    named = {each.setting for each in departures(name) if each.setting}
    assert named and named <= settings.keys()
    manual = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    assert [key for key in settings if f"`{'.'.join(key.split('.')[:2])}" not in manual] == []


def reasons(name, *changes, data=()):
    return comparability(load_recipe(name, changes), Corpus(not_the_papers=list(data)), {}).reasons


@pytest.mark.parametrize("name", ["artificial-tokens", "artificial-tokens-released-code", "cycle-attn"])
def test_what_may_differ_in_a_comparable_run(name):
    free = [
        "name=mine",
        'rows=["en"]',
        'score.metrics=["cider"]',
        "data.image_folder=/x",
        "vision.weights=/w.npz",
    ]
    assert reasons(name) == reasons(name, *free) == []
    assert (
        "timm/other"
        in comparability(load_recipe(name, ["vision.weights=timm/other"]), Corpus(), {}).footnotes[0]
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("train.epochs=3", "train.epochs is 3, and 40 in artificial-tokens"),
        ("decode.beam=1", "decode.beam is 1, and 5 in artificial-tokens"),  # half of each recipe is neither
        (
            "vision.architecture=resnet152",
            'vision.architecture is "resnet152", and "resnet50" in artificial-tokens',
        ),
        ("vision.weights=seeded", "The ResNet's weights are random, not trained on ImageNet"),
    ],
)
def test_each_other_change_is_a_reason(change, reason):
    assert reasons("artificial-tokens", change) == [reason]


@pytest.mark.parametrize(
    ("name", "change", "comparable"),
    [
        ("artificial-tokens", "text.tokenizer=whitespace", True),  # the paper's own words
        ("artificial-tokens", "text.min_count=3", True),
        ("artificial-tokens", "train.clip_norm=5", True),
        ("artificial-tokens", "text.tokenizer=no-punctuation", False),
        ("artificial-tokens-released-code", "decode.beam=5", True),
        ("cycle-attn", "cycle.english=literal", True),
        ("cycle-attn", "vision.grid=7", True),
        ("cycle-attn", "text.min_count=3", False),
        ("cycle-attn", "cycle.weight=0.5", False),
    ],
)
def test_another_reading_is_comparable_with_a_footnote(name, change, comparable):
    found = comparability(load_recipe(name, [change]), Corpus(), {})
    key = change.partition("=")[0]
    assert [any(key in line for line in lines) for lines in found] == [not comparable, comparable]


def test_variants_leave_a_run_comparable():
    assert reasons("cycle-attn", "variants.a.of=cycle-attn", "variants.a.train.epochs=1") == []


def test_the_table_of_settings_has_every_setting_and_no_other():
    keys = {key for name in PAPERS for key in flatten(load_recipe(name, ["split.file=a"]).settings())}
    keys |= {"variants.a.of", "text.tokenizers.en"}
    assert [key for key in keys if not matches(key, list(settings_table()))] == []
    assert [pattern for pattern in settings_table() if not any(matches(key, [pattern]) for key in keys)] == []


def test_other_data_is_a_reason():
    assert reasons("cycle-attn", data=["it has 7 images"]) == [
        "The data is not all of the paper's: it has 7 images"
    ]


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"gzip"}))
def test_forms_of_a_recipe(form, tmp_path):
    (tmp_path / "r.toml").write_bytes(
        FORMS[form]('name = "x"\nextends = "cycle-attn"\n[train]\nepochs = 3\n')
    )
    assert load_recipe(str(tmp_path / "r.toml")) == load_recipe("cycle-attn", ["name=x", "train.epochs=3"])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('name = "x"\nextends = "r.toml"', "circle"),
        ('name = "x"\nextends = "nowhere.toml"', "there is no recipe"),
        ('name = "x"', "no known paper"),
        ('extends = "cycle-attn"', "has no name"),
        ('name = "../x"\nextends = "cycle-attn"', "name = '../x'"),
        ('name = "x"\nextends = "cycle-attn"\ntrain.epoch = 1', "did you mean train.epochs"),
        ('name = "x"\nextends = "cycle-attn"\ntrain.epochs = "3"', "valid integer"),
        ("name = ", "not valid TOML"),
        ("a = " + "[" * 5000, "limit of 16"),
        ("a" + ".a" * 100_000 + " = 1", "limit of 16"),
        ("#" * (2 << 20), "limit of 1 MB"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_recipes(text, phrase, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(phrase)):
        load_recipe(str(tmp_path / "r.toml"))


KEYS = sorted(flatten(load_recipe("artificial-tokens").settings()))
VALUES = st.text(max_size=8) | st.sampled_from(
    ["0", "7", "-1", "0.5", "nan", "true", "[]", '["ja"]', "{}", "{a=1}"]
)


@given(st.sampled_from(KEYS) | st.text(max_size=6), VALUES)
def test_any_override_is_refused_or_survives_the_run_folder(tmp_path_factory, key, value):
    try:
        recipe = load_recipe("artificial-tokens", [f"{key}={value}"])
    except InputError:
        return
    path = tmp_path_factory.getbasetemp() / "resolved.toml"
    path.write_text(tomli_w.dumps(recipe.settings()), encoding="utf-8")
    assert load_recipe(str(path)) == recipe


def test_ja_is_jp():
    assert load_recipe("artificial-tokens", ['rows=["en+ja"]', 'data.languages=["en", "ja"]']).rows == [
        "en+jp"
    ]


def test_the_listed_multi30k_files_are_the_publishers(real_data):
    from repro.files import file_digest

    files = tomllib.loads((configs_folder() / "sources/downloads.toml").read_text())["multi30k"]["files"]
    assert {name: file_digest(real_data / "multi30k" / name) for name in files} == {
        n: f[1] for n, f in files.items()
    }


def test_the_tables_have_20_and_18_values():
    tables = (read_toml(configs_folder() / "reported" / f"{name}.toml")["table"] for name in PAPERS)
    assert [sum(len(line["values"]) for line in table) for table in tables] == [20, 18]


def test_a_row_may_spell_japanese_either_way():
    assert load_recipe("artificial-tokens", ['rows=["ja", "en+ja"]']).rows == ["jp", "en+jp"]
