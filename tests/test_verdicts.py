"""Intervals, verdicts and claims."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from repro.metrics.bleu import bleu_counts
from repro.metrics.scoring import scores
from repro.runs.paper import RULE
from repro.runs.results import Measured
from repro.verdict.bootstrap import estimate, interval
from repro.verdict.comparison import correct_by_holm
from repro.verdict.table import Cell
from tests.support import load, run_cli, save


def measured(statistics, name=""):
    ids = [f"{name}{n}" for n in range(len(next(iter(statistics.values()))))]
    return Measured(ids, statistics=[statistics])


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
            low, high = interval(estimate(sample, metric, RULE).replicates)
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
    ours = estimate(measured({"bleu": bleu_counts(references, candidates)}), "bleu4", RULE)
    low, high = interval(ours.replicates)
    assert 100 * ours.mean == pytest.approx(theirs.score, abs=1e-6)
    assert 100 * (high - low) / 2 == pytest.approx(theirs._ci, rel=0.1)


@pytest.fixture
def comparable(tokens_run, tmp_path):
    """A run that claims to be comparable, and `report(margins)` to set the paper's values around ours."""
    run = shutil.copytree(tokens_run, tmp_path / "run")
    save(run / "run.json", load(run / "run.json") | {"not_comparable": []})
    cells = {(c["row"], c["language"], c["metric"]): c for c in load(run / "table1.json")["cells"]}

    def report(margins):
        paper = load(run / "paper.json")
        for line in paper["table"]:
            for metric in line["reported"]:
                cell = cells[key := (line["row"], line["language"], metric)]
                line["reported"][metric] = cell["ours"] - margins.get(key, 0) * cell["margin"]
        save(run / "paper.json", paper)
        found = run_cli("compare", run, "--format", "json").json()["cells"]
        return {(c["row"], c["language"], c["metric"]): c["verdict"] for c in found}

    return run, report


def test_the_margin_decides_and_holm_decides_the_check(comparable):
    run, report = comparable
    inside, above, below, suspect = (("en", "en", metric) for metric in ("bleu1", "bleu2", "cider", "bleu4"))
    verdicts = report({inside: 0.99, above: 1.01, below: -1.01, suspect: 50})
    assert [verdicts[key] for key in (inside, above, below, suspect)] == [
        "consistent",
        "above",
        "below",
        "suspect",
    ]
    assert run_cli("compare", run, "--check").code == 0
    report({below: -1.6})  # 3.14 deviations; for 19 cells Holm asks for 3.01
    result = run_cli("compare", run, "--check")
    assert (
        result.code == 1
        and "en, en, cider is below" in result.err
        and "Comparable with the paper." in result.out
    )


def test_the_check_fails_a_run_that_is_incomplete_or_not_comparable(comparable, tokens_run):
    run, report = comparable
    report({})
    (run / "rows/jp/seed-1/summary.json").unlink()
    for folder, cause in (run, "not complete"), (tokens_run, "not comparable"):
        result = run_cli("compare", folder, "--check")
        assert result.code == 1 and cause in result.err


def test_holm_steps_down_and_then_stops():
    cells = [Cell.model_construct(p_value=p, verdict="above") for p in (0.03, 0.012, 0.016, 0.04)]
    correct_by_holm(cells)
    assert [cell.verdict_after_holm for cell in cells] == ["consistent", "above", "above", "consistent"]


def test_seeds_are_shown_apart_from_the_interval(tokens_run, cycle_run):
    cell = load(tokens_run / "table1.json")["cells"][4]
    assert cell["ours"] == pytest.approx(np.mean(cell["by_seed"]))
    assert cell["margin"] == pytest.approx(
        1.96 * (2 * (cell["standard_error"] ** 2 + np.var(cell["by_seed"], ddof=1))) ** 0.5
    )
    assert [
        "training variance was not measured" in run_cli("compare", run).out for run in (tokens_run, cycle_run)
    ] == [False, True]


@pytest.mark.parametrize(
    ("gain", "verdict"), [(0, "inconclusive"), (0.001, "supported"), (-0.001, "contradicted")]
)
def test_claims_are_paired_by_image(cycle_run, tmp_path, gain, verdict):
    run = shutil.copytree(cycle_run, tmp_path / "run")
    same = load(run / "rows/dual-attn/seed-0/statistics.de.json")
    backwards = {
        "image_ids": same["image_ids"][::-1],
        "statistics": {"cider": [x + gain for x in same["statistics"]["cider"][::-1]]},
    }
    save(run / "rows/cycle-attn/seed-0/statistics.de.json", same | backwards)
    claim = run_cli("compare", run, "--format", "json").json()["claims"][0]
    assert (claim["id"], claim["verdict"], claim["data"]) == ("cycle-beats-dual", verdict, "drawn scenes")


def test_counted_claims(tokens_run):
    table = load(tokens_run / "table1.json")
    ours = {(c["row"], c["language"], c["metric"]): c["ours"] for c in table["cells"]}
    wins, memory = table["claims"][2:]
    assert wins["of"] == 8
    assert wins["wins"] == sum(
        ours["en+jp", row, m] > x for (row, _, m), x in ours.items() if "+" not in row and m != "cider"
    )
    assert 0.5 < memory["ratio_with_resnet"] < memory["ratio"] < 1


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
