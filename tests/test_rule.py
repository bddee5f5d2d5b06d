"""The rule for verdicts on planted scores: its error rates, and what it refuses to judge."""

import copy
import shutil

import numpy as np
import pytest
from scipy import stats

from repro.report.formats import render
from repro.report.wording import comparison_table
from repro.store.folder import RunFolder
from repro.store.paper import VariantLine
from repro.store.results import Measured, Results
from repro.verdict.claims import Contrast
from repro.verdict.evidence import Evidence
from repro.verdict.paper import against_paper, check_failures
from repro.verdict.statistics import Estimate, Variance
from tests.support import load, resealed, run_cli, save

PAPER = np.array([37.82, 38.59, 40.57, 41.91, 42.91, 43.78])  # Wu et al.'s CIDEr, row by row
ENGLISH = np.array([0, 1, 0, 0, 2, 2])  # whose luck each row inherits; Soft-Attn has its own
EQUAL, IMAGES, TRIALS = np.full(6, 40.0), 50, 200


ROWS = ["trans", "soft-attn", "dual-attn", "cycle-attn", "dual-attn+", "cycle-attn+"]


@pytest.fixture(scope="module")
def plant(cycle_run):
    """`plant(scores (seeds, rows))` is a comparable run with these CIDErs, times 100.

    Rows after the sixth are variants of Cycle-Attn. Those in `decoding` train nothing.
    """
    real = Results(RunFolder(cycle_run))
    real.paper.metrics = ["cider"]
    real.record.not_comparable = []
    difficulty = np.random.default_rng(0).gamma(4, 0.05, IMAGES)
    images = [str(image) for image in range(IMAGES)]

    def planted(scores, noise=0, decoding=()):
        seeds = list(range(len(scores)))
        variants = [
            VariantLine(
                row=f"v{n}",
                of="cycle-attn",
                language="de",
                settings={},
                trains=n not in decoding,
                builds_on="english",
            )
            for n in range(scores.shape[1] - len(ROWS))
        ]
        rows = ROWS + [variant.row for variant in variants]
        results = copy.copy(real)
        results.record = real.record.model_copy(update={"seeds": seeds, "rows": rows})
        results.paper = real.paper.model_copy(update={"variants": variants})
        per_image = scores[:, :, None] / 100 + difficulty - difficulty.mean() + noise
        results.measured = {
            (row, "de"): Measured(
                images,
                seeds=seeds,
                statistics=[{"cider": values} for values in per_image[:, index]],
                diagnostics=[{"wrong-images": {"cider": 0.05}}] * len(seeds),
                summaries=real.measured["trans", "de"].summaries * len(seeds),
                captions=[images] * len(seeds),
            )
            for index, row in enumerate(rows)
        }
        return results

    return planted


def share_of_trials(plant, draw, counted, **options):
    """Return how often `counted(table)` holds, for scores from `draw(random)`."""
    random = np.random.default_rng(0)
    count = 0
    for _ in range(TRIALS):
        scores = draw(random)
        noise = random.normal(0, 0.01, (scores.shape[1], IMAGES))  # an image suits one row more than another
        results = plant(scores, noise - noise.mean(1, keepdims=True), **options)
        count += counted(against_paper(Evidence(results)))
    print(f"{count / TRIALS:.1%}")
    return count / TRIALS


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
    def draw(random):
        scores = truth + random.normal(0, paper_luck, 6) + random.normal(0, own, (3, 6))
        return scores + random.normal(0, inherited, (3, 3))[:, ENGLISH]

    share = share_of_trials(plant, draw, counted)
    assert share >= 0.85 if yes else share <= 0.10


@pytest.mark.parametrize("close", [[3], [3, 5]], ids=["one pair", "both pairs"])
def test_rows_that_share_random_streams_cause_no_findings_elsewhere(plant, close):
    """Cycle-Attn follows Dual-Attn's seeds closely, which pulls a pooled variance below Trans's."""

    def draw(random):
        scores = EQUAL + random.normal(0, 1.1, (3, 6))
        for row in close:
            scores[:, row] = scores[:, row - 1] + random.normal(0, 0.05, 3)
        return scores + random.normal(0, 1.5, (3, 3))[:, ENGLISH]

    assert share_of_trials(plant, draw, any_finding) <= 0.10


@pytest.mark.parametrize(
    ("spreads", "decoding"), [([0.7] * 5, ()), ([0.02, 0.05, 0.1, 1.5, 0.1], (4,))], ids=["alike", "unlike"]
)
def test_five_variants_that_do_nothing(plant, spreads, decoding):
    def draw(random):
        scores = EQUAL + random.normal(0, 1.1, (3, 6))
        return np.hstack([scores, scores[:, [3]] + random.normal(0, spreads, (3, 5))])

    def any_variant(table):
        return any(variant.verdict != "inconclusive" for variant in table.variants)

    assert share_of_trials(plant, draw, any_variant, decoding=decoding) <= 0.10


def test_a_variant_that_gains_is_found_among_five(plant):
    def draw(random):
        return 40 + 2 * (np.arange(11) == 6) + random.normal(0, 0.36, (3, 11)) + random.normal(0, 2, (3, 1))

    assert share_of_trials(plant, draw, lambda table: table.variants[0].verdict == "supported") >= 0.85


def test_variants_leave_the_papers_cells_and_claims_alone(plant):
    scores = PAPER + np.random.default_rng(1).normal(0, 0.7, (3, 6))
    wild = np.array([[20.0], [60.0], [35.0]])
    alone = comparison_table(plant(scores))
    table = comparison_table(plant(np.hstack([scores, wild, scores[:, [3]]]), decoding=[1]))
    assert [cell.row for cell in table.cells] == [*ROWS[:4], "v0", "v1", *ROWS[4:]]
    assert [cell for cell in table.cells if cell.row in ROWS] == alone.cells
    assert (table.claims, table.headline, check_failures(table)) == (alone.claims, alone.headline, [])
    same = table.variants[1]
    assert (same.difference, same.interval, same.verdict) == (0, (0, 0), "inconclusive")


def test_the_seeds_that_a_claim_needs_give_80_percent_power(plant):
    """Plan from three seeds whose differences have the true deviation, and then simulate the plan."""
    deviation = 1.5  # of Cycle-Attn's difference from Dual-Attn
    scores = np.tile(EQUAL, (3, 1))
    scores[:, 3] += deviation * np.array([-1, 0, 1])
    results = plant(scores)
    results.record.rows = ["dual-attn", "cycle-attn"]
    results.measured = {(row, "de"): results.measured[row, "de"] for row in results.record.rows}
    table = comparison_table(results)
    needed = table.claims[0].seeds_needed
    assert f"{needed} seeds" in render(table, "text")

    def power(seeds):
        differences = np.random.default_rng(0).normal(1.34, deviation, (20_000, seeds))
        return np.mean(stats.ttest_1samp(differences, 0, axis=1).pvalue < 0.05)

    assert power(needed - 1) < 0.8 <= power(needed) + 0.01


def test_more_seeds_remove_only_the_image_variance_that_they_do_not_share(plant):
    random = np.random.default_rng(0)
    scores = EQUAL + random.normal(0, 0.3, (3, 6))
    shared = comparison_table(plant(scores, random.normal(0, 0.1, (6, IMAGES))))
    assert shared.claims[0].too_few_images and shared.claims[0].seeds_needed is None
    assert "no number of seeds" in shared.claims[0].finding
    own = comparison_table(plant(scores, random.normal(0, 0.03, (3, 6, IMAGES))))
    assert own.claims[0].detectable > 0.0134 and 3 < own.claims[0].seeds_needed < 50


def test_a_shares_interval_ends_where_the_test_rejects():
    random = np.random.default_rng(0)
    first, second = (
        Estimate(dict(enumerate([mean] * 3)), random.normal(mean, 0.02, (3, 1000)), []) for mean in (0.5, 0.6)
    )
    training = Variance(0.01**2, 1e6)
    for factor in Contrast(first, second, 0.9, training).share_interval():
        assert Contrast(first, second, factor, training).p_value == pytest.approx(0.05, abs=1e-4)
    assert Contrast(first, second, 0.9, Variance(1, 4)).share_interval() is None


def test_the_statistics_are_the_textbooks(plant):
    """Every row finds the same images hard, so the paired bootstrap adds nothing."""
    scores = PAPER + np.random.default_rng(1).normal(0, 0.7, (3, 6))
    table, x = comparison_table(plant(scores)), scores / 100
    s = x.var(0, ddof=1).mean() ** 0.5
    assert table.cells[0].margin == pytest.approx(stats.t.ppf(0.975, 12) * s * (4 / 3) ** 0.5)
    apart = table.claims[5]  # Cycle-Attn and Soft-Attn share no English model
    assert apart.p_value == pytest.approx(2 * stats.t.sf(abs(apart.difference) / s / (2 / 3) ** 0.5, 12))
    assert apart.reported_difference == pytest.approx(0.0332)
    power = stats.nct.sf(stats.t.ppf(1 - 0.025 / 6, 12), 12, apart.detectable / s / (2 / 3) ** 0.5)
    assert power == pytest.approx(0.8, abs=0.02)
    alone = plant(scores)
    alone.measured = {key: found for key, found in alone.measured.items() if key[0].endswith("+")}
    assert comparison_table(alone).claims[1].p_value == pytest.approx(
        stats.ttest_rel(x[:, 5], x[:, 4]).pvalue
    )


def test_other_test_images_widen_the_margin(plant):
    results = plant(PAPER + np.random.default_rng(1).normal(0, 0.1, (3, 6)))
    narrow = comparison_table(results).cells[0]
    results.paper = results.paper.model_copy(update={"same_test_images": False})
    assert comparison_table(results).cells[0].margin == pytest.approx(
        1.96 * 2**0.5 * narrow.standard_error, rel=0.01
    )
    assert narrow.margin < narrow.standard_error / 2


@pytest.mark.parametrize(("noise", "verdict"), [(0, "consistent"), (0.4, "inconclusive")])
def test_one_seed(plant, noise, verdict):
    table = comparison_table(plant(PAPER[None], noise * (-1) ** np.arange(IMAGES)))
    assert {cell.verdict for cell in table.cells} == {verdict}
    assert bool(check_failures(table)) == (verdict == "inconclusive")
    assert all(claim.verdict == "inconclusive" and claim.interval[0] > 0 for claim in table.claims)
    assert "--seeds" in table.headline[-1]
    assert comparison_table(plant(PAPER[None] + 30)).cells[0].verdict == "above"


def test_one_run_against_another(plant):
    random = np.random.default_rng(0)
    first, second = (EQUAL + random.normal(0, 0.5, (3, 6)) for _ in range(2))
    first[:, 1] += 3
    verdicts = [cell.verdict for cell in comparison_table(plant(first), plant(second)).cells]
    assert verdicts == ["inconclusive", "above", *["inconclusive"] * 4]
    assert {cell.verdict for cell in comparison_table(plant(first[:1]), plant(second[:1])).cells} == {
        "inconclusive"
    }


@pytest.mark.parametrize("symptom", ["one caption", "three captions", "blind", "rising loss"])
def test_a_broken_row_is_named_and_not_judged(plant, cycle_run, symptom):
    results = plant(PAPER + np.random.default_rng(0).normal(0, 0.3, (3, 6)))
    sound, trans = comparison_table(results), results.measured["trans", "de"]
    assert sound.claims[4].verdict == "supported" and not check_failures(sound)
    if symptom == "blind":
        trans.diagnostics[1] = {"wrong-images": {"cider": 0.36}}
    elif symptom == "rising loss":
        trans.histories = [RunFolder(cycle_run).job("trans", 0).history()]
        trans.histories[0][-1].losses["words"] *= 2
    else:
        trans.captions[1] = ["a"] * 49 + ["b"] if symptom == "one caption" else ["a", "b", "c"] * 23
    table = comparison_table(results)
    problem = "diverged" if symptom == "rising loss" else "collapsed"
    assert table.diagnostics[0].problem == problem
    assert any(warning.startswith(f"Trans {problem}") for warning in table.warnings)
    assert table.claims[4].interval is None and table.claims[4].image_interval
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
    assert "collapsed" in printed
