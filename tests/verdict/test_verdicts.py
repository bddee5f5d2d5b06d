"""Intervals, verdicts and claims."""

import re
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from safetensors.numpy import save_file

from repro.data.scenes import draw_scenes
from repro.metrics.bleu import bleu_counts
from repro.metrics.registry import METRICS, Metric, Scorer
from repro.metrics.scoring import scores
from repro.papers import PAPERS
from repro.store.results import Measured
from repro.verdict import evidence
from repro.verdict.statistics import bootstrap, percentile_interval, rejected_by_holm
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import TINY_TOKENS, load, resealed, run_cli, save


def measured(statistics, name=""):
    ids = [f"{name}{n}" for n in range(len(next(iter(statistics.values()))))]
    return Measured(ids, seeds=[0], statistics=[statistics])


def population(random, count):
    """Per-image statistics in which images differ in difficulty, as real ones do."""
    skill, length, reference = (
        random.beta(4, 3, count),
        random.integers(6, 15, count),
        random.integers(7, 15, count),
    )
    guessed = length[:, None] - np.arange(4)
    bleu = np.column_stack(
        [length, reference, guessed, random.binomial(guessed, skill[:, None] ** np.arange(1, 5))]
    )
    matched, meteor = random.binomial(np.minimum(length, reference), skill), np.zeros((count, 23))
    meteor[:, [0, 1, 4, 5, 20, 21, 22]] = np.column_stack(
        [length, reference, matched, matched, -(-matched // 2), matched, matched]
    )
    return {"bleu": bleu, "meteor": meteor, "cider": random.gamma(1.2, skill)}


def test_intervals_cover_the_true_value():
    random, metrics, trials = np.random.default_rng(0), ("bleu4", "cider", "meteor"), 500
    truth, covered = scores(population(random, 400_000), metrics), dict.fromkeys(metrics, 0)
    for trial in range(trials):
        sample = measured(population(random, 243), name=trial % 4)
        for metric in metrics:
            low, high = percentile_interval(bootstrap(sample, metric).replicates)
            covered[metric] += low <= truth[metric] <= high
    assert all(0.92 <= count / trials <= 0.98 for count in covered.values()), covered


def test_bleus_interval_agrees_with_sacrebleus(oracle):
    items = oracle.json("scores_en")["items"]
    references, candidates = (
        [item["cleaned_references"][:2] for item in items],
        [item["cleaned_candidate"] for item in items],
    )
    theirs = BLEU(tokenize="none").corpus_score(
        candidates, list(zip(*references, strict=True)), n_bootstrap=2000
    )
    ours = bootstrap(measured({"bleu": bleu_counts(references, candidates)}), "bleu4")
    low, high = percentile_interval(ours.replicates)
    assert 100 * ours.mean == pytest.approx(theirs.score, abs=1e-6)
    assert 100 * (high - low) / 2 == pytest.approx(theirs._ci, rel=0.1)


def test_holm_steps_down_and_then_stops():
    assert rejected_by_holm([0.03, 0.012, None, 0.016, 0.04]) == [False, True, False, True, False]


def cells_of(run):
    cells = run_cli("compare", run, "--format", "json").json()["cells"]
    return {(cell["row"], cell["language"], cell["metric"]): cell for cell in cells}


def test_claims_are_paired_by_image(cycle_run, tmp_path):
    gain = 0.001
    run = shutil.copytree(cycle_run, tmp_path / "run")
    same = load(run / "rows/dual-attn/seed-0/statistics.de.json")
    backwards = {
        "image_ids": same["image_ids"][::-1],
        "statistics": {"cider": [x + gain for x in same["statistics"]["cider"][::-1]]},
    }
    save(run / "rows/cycle-attn/seed-0/statistics.de.json", same | backwards)
    resealed(run / "rows/cycle-attn/seed-0")
    claim = run_cli("compare", run, "--format", "json").json()["claims"][0]
    assert claim["id"] == "cycle-beats-dual" and claim["paired"]
    assert claim["image_interval"] == pytest.approx([gain, gain])


def test_claims_name_the_data_as_the_table_does(cycle_run, tmp_path):
    """The recipe's data.name may be inherited from the paper's recipe."""
    run = shutil.copytree(cycle_run, tmp_path / "run")
    save(run / "run.json", load(run / "run.json") | {"data_name": "unnamed data"})
    table = run_cli("compare", run, "--format", "json").json()
    assert {claim["data"] for claim in table["claims"]} == {table["data"]} == {"unnamed data"}


def test_a_comparable_run_from_its_start_to_the_check(tmp_path, monkeypatch):
    """The "paper" is a small recipe on synthetic images, and prints what its seed 0 scores."""
    draw_scenes(tmp_path, 80)
    save_file(seeded_tensors(ARCHITECTURES["resnet-small"]), tmp_path / "weights.safetensors")
    (recipe := tmp_path / "paper.toml").write_text(
        'name = "other"\nextends = "artificial-tokens-demo"\nvision.weights = "weights.safetensors"\n'
        "data.scenes = 0\nmodel.units = 16\nsplit = { validation = 8, test = 12 }\n"
        "train.epochs = 2\ndecode.beam = 2"
    )
    reported, run = PAPERS["artificial-tokens"].reported, tmp_path / "other"
    data = reported.data.model_copy(update={"images": 80, "image_prefix": ""}, deep=True)
    data.en.least_captions = data.jp.least_captions = 1
    monkeypatch.setattr(reported, "data", data)
    monkeypatch.setattr(evidence, "problem_of", lambda measured: None)  # models as small as these collapse
    monkeypatch.setattr(reported, "recipes", [str(recipe)])

    def check(*options):
        for name in "recipe.toml", "paper.json":  # so the run begins anew, but need not train again
            (run / name).unlink(missing_ok=True)
        assert (
            run_cli("run", recipe, "--device", "cpu", "--data", tmp_path, "--out", tmp_path, *options).code
            == 0
        )
        return run_cli("compare", run, "--check")

    check("--seeds", "2")
    first = {key: cell["by_seed"][0] for key, cell in cells_of(run).items()}
    table = [
        line.model_copy(update={"values": [first[line.row, line.language, m] for m in reported.metrics]})
        for line in reported.table
    ]
    monkeypatch.setattr(reported, "table", table)
    result = check("--seeds", "2")
    assert result.code == 0 and "Comparable with the paper." in result.out, result.out
    assert Counter(cell["verdict"] for cell in cells_of(run).values()) == {"consistent": 19, "suspect": 1}
    assert "vision.weights=ResNet50.model" not in result.out
    table[2].values[4] += 20
    result = check("--seeds", "2")
    assert result.code == 1 and result.err.count("failed:") == 1 and "jp, jp, cider is below" in result.err
    assert "1 is below" in result.out and result.out.count("↓") == 3  # the cell, its difference, the legend
    assert "vision.weights=ResNet50.model" in result.out
    assert run_cli("verify", run).code == 0
    stored = run / "recipe.toml"
    stored.write_text(stored.read_text().replace("weights.safetensors", "theirs/ResNet50.model"))
    with_theirs = run_cli("compare", run).out
    assert "1 is below" in with_theirs and "vision.weights=ResNet50.model" not in with_theirs


def test_the_check_fails_a_run_that_is_incomplete_or_not_comparable(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    (run / "rows/jp/seed-1/summary.json").unlink()
    result = run_cli("compare", run, "--check")
    assert (
        result.code == 1 and "failed: not comparable" in result.err and "failed: not complete" in result.err
    )


def test_counted_claims(tokens_run):
    table = load(tokens_run / "table1.json")
    ours = {(c["row"], c["language"], c["metric"]): round(c["ours"], 3) for c in table["cells"]}
    wins, memory = table["claims"][2:]
    assert wins["of"] == 8
    assert wins["wins"] == sum(
        ours["en+jp", row, m] > x for (row, _, m), x in ours.items() if "+" not in row and m != "cider"
    )
    assert 0.5 < memory["ratio_with_resnet"] < memory["ratio"] < 1


@pytest.mark.parametrize(
    ("bilingual", "monolingual", "wins", "ties"),
    [(0.14364, 0.14358, 0, 8), (0.14358, 0.14364, 0, 8), (0.14351, 0.14349, 8, 0), (0.143, 0.144, 0, 0)],
)
def test_cells_that_are_printed_alike_tie(tokens_run, monkeypatch, bilingual, monolingual, wins, ties):
    estimate = evidence.Evidence.estimate

    def planted(self, row, language, metric):
        score = bilingual if "+" in row else monolingual
        return estimate(self, row, language, metric)._replace(scores=[score, score])

    monkeypatch.setattr(evidence.Evidence, "estimate", planted)
    monkeypatch.setattr(evidence, "problem_of", lambda measured: None)
    claim = run_cli("compare", tokens_run, "--format", "json").json()["claims"][2]
    assert (claim["wins"], claim["ties"], claim["of"]) == (wins, ties, 8)
    assert re.findall(r"ties (\d)", claim["finding"]) == ([str(ties)] if ties else [])


@pytest.mark.parametrize(("rules_ago", "code"), [(0, 1), (1, 0)])
def test_only_an_earlier_rule_may_have_counted_other_wins(tokens_run, tmp_path, rules_ago, code):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    table = load(run / "table1.json")
    table["claims"][2]["wins"] += 1
    table["rule"]["version"] -= rules_ago
    save(run / "table1.json", table)
    assert run_cli("verify", run).code == code


def test_comparing_and_verifying_import_no_chainer(tokens_run, tmp_path):
    calls = (
        ["compare", tokens_run],
        ["archive", tokens_run, "-o", tmp_path / "a.zip"],
        ["verify", tmp_path / "a.zip"],
    )
    script = "import sys; from repro.cli import main\n"
    script += (
        "".join(f"assert main({list(map(str, call))}) == 0\n" for call in calls)
        + "assert 'chainer' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0


def test_a_metric_is_one_entry_of_the_registry(tmp_path, monkeypatch):
    scorer = Scorer("length", lambda references, candidates: np.array([len(c.split()) for c in candidates]))
    monkeypatch.setitem(METRICS, "length", Metric("Length", scorer))
    options = "--rows", "en", "--set", 'score.metrics=["cider", "length"]', "--out", tmp_path
    result = run_cli("run", *TINY_TOKENS, *options)
    assert result.code == 0 and "Length" in result.out, result.err
    run = tmp_path / "artificial-tokens-demo"
    lengths = [len(entry["caption"].split()) for entry in load(run / "rows/en/seed-0/test.en.json")]
    assert cells_of(run)["en", "en", "length"]["ours"] == pytest.approx(np.mean(lengths))
    assert run_cli("verify", run, "--data", tmp_path).code == 0
