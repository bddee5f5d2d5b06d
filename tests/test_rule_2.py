"""Rule 2 on planted per-image statistics: how often it says yes, and what it refuses to judge."""

import copy
import shutil

import numpy as np
import pytest
from scipy import stats

from repro.store.folder import RunFolder
from repro.store.results import Measured, Results
from repro.verdict.comparison import against_paper, check_failures
from repro.verdict.two_runs import against_run
from tests.support import load, resealed, run_cli, save

PAPER = np.array([37.82, 38.59, 40.57, 41.91, 42.91, 43.78])  # Wu et al.'s CIDEr, row by row
ENGLISH = np.array([0, 1, 0, 0, 2, 2])  # whose luck each row inherits; Soft-Attn has its own
EQUAL, IMAGES, TRIALS = np.full(6, 40.0), 50, 200


@pytest.fixture(scope="module")
def plant(cycle_run):
    """`plant(scores (seeds, rows))` is a comparable run with these CIDErs, times 100."""
    real = Results(RunFolder(cycle_run))
    real.paper.metrics, real.record.not_comparable = ["cider"], []
    difficulty = np.random.default_rng(0).gamma(4, 0.05, IMAGES)

    def planted(scores, noise=None):
        results, seeds = copy.copy(real), list(range(len(scores)))
        results.record = real.record.model_copy(update={"seeds": seeds})
        per_image = (
            scores[:, :, None] / 100 + difficulty - difficulty.mean() + (0 if noise is None else noise)
        )
        results.measured = {
            key: Measured(
                [str(image) for image in range(IMAGES)],
                seeds=seeds,
                statistics=[{"cider": values} for values in per_image[:, row]],
                diagnostics=[{"wrong-images": {"cider": 0.05}}] * len(seeds),
                summaries=measured.summaries * len(seeds),
                captions=[[str(image) for image in range(IMAGES)]] * len(seeds),
            )
            for row, (key, measured) in enumerate(real.measured.items())
        }
        return results

    return planted


def any_finding(table):
    return any(claim.verdict != "inconclusive" for claim in table.claims)


def any_cell_rejected(table):
    return any(cell.verdict != "consistent" for cell in table.cells)


def supported(id):
    return lambda table: next(claim.verdict for claim in table.claims if claim.id == id) == "supported"


@pytest.mark.parametrize(
    ("truth", "paper_luck", "own", "inherited", "counted", "yes"),
    [
        (EQUAL, 0, 1.1, 0, any_finding, False),
        (EQUAL, 0, 0.4, 1.5, any_finding, False),
        (PAPER, 0.7, 0.7, 0, any_cell_rejected, False),
        (PAPER[::-1], 0, 0.7, 0, any_cell_rejected, True),
        (PAPER, 0, 0.7, 0, supported("cycle-beats-trans"), True),
        (EQUAL + 2 * (np.arange(6) == 3), 0, 0.36, 2, supported("cycle-beats-dual"), True),
    ],
    ids=["equal", "equal, inherited", "the paper's", "reversed", "over Trans", "over Dual-Attn"],
)
def test_how_often_it_says_yes(plant, truth, paper_luck, own, inherited, counted, yes):
    random, said = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        scores = truth + random.normal(0, paper_luck, 6) + random.normal(0, own, (3, 6))
        scores += random.normal(0, inherited, (3, 3))[:, ENGLISH]
        noise = random.normal(0, 0.01, (6, IMAGES))  # an image suits one row more than another
        said += counted(against_paper(plant(scores, noise - noise.mean(1, keepdims=True))))
    assert said / TRIALS >= 0.85 if yes else said / TRIALS <= 0.10


def test_the_statistics_are_the_textbooks(plant):
    """Every row finds the same images hard, so the paired bootstrap adds nothing."""
    scores = PAPER + np.random.default_rng(1).normal(0, 0.7, (3, 6))
    table, x = against_paper(plant(scores)), scores / 100
    s = x.var(0, ddof=1).mean() ** 0.5
    assert table.cells[0].margin == pytest.approx(stats.t.ppf(0.975, 12) * s * (4 / 3) ** 0.5)
    apart = table.claims[5]  # Cycle-Attn and Soft-Attn share no English model
    assert apart.p_value == pytest.approx(2 * stats.t.sf(abs(apart.difference) / s / (2 / 3) ** 0.5, 12))
    assert apart.reported_difference == pytest.approx(0.0332)
    power = stats.nct.sf(stats.t.ppf(1 - 0.025 / 6, 12), 12, apart.detectable / s / (2 / 3) ** 0.5)
    assert power == pytest.approx(0.8, abs=0.02)
    alone = plant(scores)
    alone.measured = {key: found for key, found in alone.measured.items() if key[0].endswith("+")}
    assert against_paper(alone).claims[1].p_value == pytest.approx(stats.ttest_rel(x[:, 5], x[:, 4]).pvalue)


def test_other_test_images_widen_the_margin(plant):
    results = plant(PAPER + np.random.default_rng(1).normal(0, 0.1, (3, 6)))
    narrow = against_paper(results).cells[0]
    results.paper = results.paper.model_copy(update={"same_test_images": False})
    assert against_paper(results).cells[0].margin == pytest.approx(
        1.96 * 2**0.5 * narrow.standard_error, rel=0.01
    )
    assert narrow.margin < narrow.standard_error / 2


@pytest.mark.parametrize(("noise", "verdict"), [(0, "consistent"), (0.4, "inconclusive")])
def test_one_seed(plant, noise, verdict):
    table = against_paper(plant(PAPER[None], noise * (-1) ** np.arange(IMAGES)))
    assert {cell.verdict for cell in table.cells} == {verdict}
    assert bool(check_failures(table)) == (verdict == "inconclusive")
    assert all(claim.verdict == "inconclusive" and claim.interval[0] > 0 for claim in table.claims)
    assert "add seeds" in table.headline[-1]
    assert against_paper(plant(PAPER[None] + 30)).cells[0].verdict == "above"


def test_one_run_against_another(plant):
    random = np.random.default_rng(0)
    first, second = (EQUAL + random.normal(0, 0.5, (3, 6)) for _ in range(2))
    first[:, 1] += 3
    verdicts = [cell.verdict for cell in against_run(plant(first), plant(second)).cells]
    assert verdicts == ["inconclusive", "above", *["inconclusive"] * 4]
    assert {cell.verdict for cell in against_run(plant(first[:1]), plant(second[:1])).cells} == {
        "inconclusive"
    }


@pytest.mark.parametrize("symptom", ["one caption", "three captions", "blind", "rising loss"])
def test_a_broken_row_is_named_and_not_judged(plant, cycle_run, symptom):
    results = plant(PAPER + np.random.default_rng(0).normal(0, 0.3, (3, 6)))
    sound, trans = against_paper(results), results.measured["trans", "de"]
    assert sound.claims[4].verdict == "supported" and not check_failures(sound)
    if symptom == "blind":
        trans.diagnostics[1] = {"wrong-images": {"cider": 0.36}}
    elif symptom == "rising loss":
        trans.histories = [RunFolder(cycle_run).job("trans", 0).history()]
        trans.histories[0][-1].losses["words"] *= 2
    else:
        trans.captions[1] = ["a"] * 49 + ["b"] if symptom == "one caption" else ["a", "b", "c"] * 23
    table = against_paper(results)
    assert table.warnings[0].startswith("trans diverged" if symptom == "rising loss" else "trans collapsed")
    assert [claim.verdict == "not judged" for claim in table.claims] == [False] * 4 + [True, False]
    assert table.cells[0].verdict == "not judged" and len(check_failures(table)) == 1


def test_the_command_counts_distinct_captions(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    path = run / "rows/en+jp/seed-0/test.jp.json"
    save(path, [entry | {"caption": "犬"} for entry in load(path)])
    resealed(path.parent)
    table = run_cli("compare", run, "--format", "json").json()
    entry = table["diagnostics"][3]
    assert (entry["distinct_captions"][0], entry["problem"]) == (1, "collapsed")
    assert [claim["verdict"] for claim in table["claims"][1:]] == ["not judged", "not judged", "counted"]
    printed = run_cli("compare", run).out
    last = any(load(path)["selected_epoch"] == 2 for path in run.glob("rows/*/*/summary.json"))
    assert "collapsed" in printed and ("best epoch was the last" in printed) == last
