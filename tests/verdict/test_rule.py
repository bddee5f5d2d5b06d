"""The rule for verdicts on planted scores: its error rates, and what it refuses to judge."""

import copy
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from repro.report.wording import comparison_table
from repro.store.folder import RunFolder
from repro.store.records import PlannedJobs, VariantLine
from repro.store.results import Measured, Results
from repro.verdict.cells import against_paper, against_run, check_failures
from repro.verdict.claims import judge_claims, judge_variants
from repro.verdict.evidence import Evidence
from repro.verdict.statistics import Contrast, Estimate
from tests.support import load, resealed, run_cli, save

PAPER = np.array([37.82, 38.59, 40.57, 41.91, 42.91, 43.78])  # Wu et al.'s CIDEr, row by row
ENGLISH = np.array([0, 1, 0, 0, 2, 2])  # whose luck each row inherits; Soft-Attn has its own
EQUAL = np.full(6, 40.0)
IMAGES = 50
TRIALS = int(os.environ.get("REPRO_TRIALS", "150"))
FINDINGS = {"supported", "contradicted"}
ROWS = ["trans", "soft-attn", "dual-attn", "cycle-attn", "dual-attn+", "cycle-attn+"]


@pytest.fixture(scope="module")
def plant(cycle_run):
    """`plant(scores (seeds, rows))` is a comparable run with these CIDErs, times 100.

    Rows after the sixth are variants of Cycle-Attn.
    """
    real = Results(RunFolder(cycle_run))
    real.paper.metrics = ["cider"]
    real.record.not_comparable = []
    difficulty = np.random.default_rng(0).gamma(4, 0.05, IMAGES)
    images = [str(image) for image in range(IMAGES)]

    def planted(scores, noise=0):
        seeds = list(range(len(scores)))
        variants = [
            VariantLine(row=f"v{n}", of="cycle-attn", language="de", settings={}, trains=True, builds_on=None)
            for n in range(scores.shape[1] - len(ROWS))
        ]
        rows = ROWS + [variant.row for variant in variants]
        results = copy.copy(real)
        jobs = dict.fromkeys(rows, PlannedJobs(seeds=seeds, inputs=[]))
        results.record = real.record.model_copy(update={"seeds": seeds, "rows": rows, "jobs": jobs})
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


def with_seeds(measured, kept):
    """Return a row with only the seeds of this slice."""
    lists = "seeds", "statistics", "diagnostics", "summaries", "captions"
    return replace(measured, **{name: getattr(measured, name)[kept] for name in lists})


def trials(plant, draw, image_noise=0.03):
    """Yield the evidence of runs whose scores over all possible images come from `draw(random)`.

    An image suits one row more than another, in all seeds alike and in each seed apart. With 50 images,
    each of the two moves a row's CIDEr x 100 by 14 times `image_noise`.
    """
    random = np.random.default_rng(0)
    for _ in range(TRIALS):
        scores = draw(random)
        common = random.normal(0, image_noise, (scores.shape[1], IMAGES))
        own = random.normal(0, image_noise, (*scores.shape, IMAGES))
        yield Evidence(plant(scores, common + own))


def rate(events):
    share = np.mean(list(events))
    print(f"{share:.1%}")
    return share


def trainings(truth, seeds):
    """Each row has its own luck and its English model's. Cycle-Attn has nearly all of Dual-Attn's."""

    def draw(random):
        luck = random.normal(0, 0.7, (seeds, 6))
        luck[:, 3] = luck[:, 2] + random.normal(0, 0.3, seeds)
        return truth + luck + random.normal(0, 1.5, (seeds, 3))[:, ENGLISH]

    return draw


def verdicts(comparisons):
    return {each.verdict for each in comparisons}


@pytest.mark.parametrize("seeds", [3, 5, 8])
@pytest.mark.parametrize("image_noise", [0.002, 0.03])
def test_equal_rows_seldom_give_a_gain_or_a_loss(plant, seeds, image_noise):
    runs = trials(plant, trainings(EQUAL, seeds), image_noise)
    assert rate(bool(verdicts(judge_claims(run)) & FINDINGS) for run in runs) <= 0.10


@pytest.mark.parametrize("seeds", [3, 5, 8])
@pytest.mark.parametrize("image_noise", [0.002, 0.03])
def test_gains_of_the_papers_size_are_seldom_called_smaller(plant, seeds, image_noise):
    runs = trials(plant, trainings(PAPER, seeds), image_noise)
    assert rate("smaller than reported" in verdicts(judge_claims(run)) for run in runs) <= 0.05


@pytest.mark.parametrize(("truth", "verdict"), [(PAPER, "supported"), (EQUAL, "smaller than reported")])
@pytest.mark.parametrize("seeds", [3, 5])
def test_five_seeds_mostly_settle_the_papers_gain_over_trans_and_three_do_not(plant, seeds, truth, verdict):
    runs = trials(plant, trainings(truth, seeds), image_noise=0.002)
    share = rate(judge_claims(run)[4].verdict == verdict for run in runs)
    assert share >= 0.85 if seeds == 5 else share <= 0.5


@pytest.mark.parametrize(
    ("truth", "paper_luck", "is_rejected"), [(PAPER, 0.7, False), (PAPER[::-1], 0, True)]
)
def test_how_often_a_cell_is_rejected(plant, truth, paper_luck, is_rejected):
    def draw(random):
        return truth + random.normal(0, paper_luck, 6) + random.normal(0, 0.7, (3, 6))

    runs = trials(plant, draw, image_noise=0)
    share = rate(verdicts(against_paper(run).cells) != {"consistent"} for run in runs)
    assert share >= 0.85 if is_rejected else share <= 0.10


@pytest.mark.parametrize("gain", [0, 2])
def test_how_often_one_of_five_variants_is_found(plant, gain):
    def draw(random):
        scores = trainings(EQUAL, 5)(random)
        variants = scores[:, [3]] + random.normal(0, [0.5, 0.02, 0.1, 1.5, 0.1], (5, 5))
        variants[:, 0] += gain
        return np.hstack([scores, variants])

    runs = trials(plant, draw, image_noise=0.002)
    share = rate(bool(verdicts(judge_variants(run)) & FINDINGS) for run in runs)
    assert share >= 0.85 if gain else share <= 0.10


def test_equal_runs_with_other_seeds_seldom_differ(plant):
    def differ(run):
        first, second = copy.copy(run.results), copy.copy(run.results)
        first.measured = {key: with_seeds(row, slice(3)) for key, row in run.results.measured.items()}
        second.measured = {key: with_seeds(row, slice(3, 8)) for key, row in run.results.measured.items()}
        return verdicts(against_run(Evidence(first), Evidence(second)).cells) != {"inconclusive"}

    assert rate(map(differ, trials(plant, trainings(EQUAL, 8)))) <= 0.10


def test_a_comparison_depends_on_its_own_two_rows_alone(plant):
    random = np.random.default_rng(0)
    scores = EQUAL[0] + random.normal(0, [3, 0.1, 0.5, 0.5, 2, 2, 0.2, 4], (2, 5, 8))
    noise = random.normal(0, 0.05, (8, IMAGES)) + random.normal(0, 0.05, (2, 5, 8, IMAGES))

    def intervals(rows):
        first, second = map(plant, scores, noise)
        for results in first, second:
            results.measured = {(row, "de"): results.measured[row, "de"] for row in rows}
        table = comparison_table(first)
        found = {(claim.row, claim.against): claim.interval for claim in table.claims}
        found |= {(variant.row, variant.of): variant.interval for variant in table.variants}
        return found | {(c.row,): c.difference_interval for c in comparison_table(first, second).cells}

    whole = intervals([*ROWS, "v0", "v1"])
    assert len(whole) == 6 + 2 + 8 and all(whole.values())
    for rows, interval in whole.items():
        assert intervals(rows)[rows] == interval, rows


def test_a_variant_has_the_interval_that_a_second_run_would(plant):
    scores = PAPER[3] + np.random.default_rng(0).normal(0, 0.7, (5, 7))
    as_a_run = comparison_table(plant(scores[:, [6] * 6]), plant(scores[:, :6])).cells[3]
    assert as_a_run.difference_interval == comparison_table(plant(scores)).variants[0].interval


@pytest.mark.parametrize(
    ("gain", "verdict", "words"),
    [
        (
            0,
            "smaller than reported",
            "No gain was found (+0.00, 95% CI -0.39 to +0.39), and the paper's +1.34 is ruled out.",
        ),
        (0.9, "supported", "the paper's +1.34 is outside that interval."),
        (1.2, "supported", "the paper's +1.34 is inside that interval."),
        (-0.9, "contradicted", "A loss was found"),
    ],
)
def test_the_verdict_and_the_papers_size(plant, gain, verdict, words):
    scores = np.tile(EQUAL, (5, 1))
    scores[:, 3] += gain + 0.2 * np.arange(-2, 3)
    claim = comparison_table(plant(scores)).claims[0]
    assert claim.verdict == verdict and words in claim.finding


def test_the_papers_difference_is_ruled_out_only_after_holms_correction(plant):
    """The other five differences are the paper's, so this one is tested at a sixth of the level."""
    scores = PAPER + np.random.default_rng(0).normal(0, 3, (5, 6))
    scores += PAPER - scores.mean(0)
    scores[:, 5] = scores[:, 4] + 0.35 * np.arange(-2, 3)
    results = plant(scores)
    claim = comparison_table(results).claims[1]
    assert 0.05 / 6 < claim.reported_p_value < 0.05 and claim.excludes_reported
    assert claim.verdict == "inconclusive" and "not ruled out after Holm's correction" in claim.finding
    results.measured = {key: row for key, row in results.measured.items() if key[0].endswith("+")}
    assert comparison_table(results).claims[1].verdict == "smaller than reported"


@pytest.mark.parametrize(("share", "verdict"), [(0.9, "smaller than reported"), (1.033, "supported")])
def test_a_claim_with_a_factor_is_held_to_the_papers_share(plant, share, verdict):
    """At half the paper's scores, its share agrees with ours where its difference would not."""
    scores = np.tile(EQUAL / 2, (5, 1))
    scores[:, 3] = share * scores[:, 2] + 0.1 * np.arange(-2, 3)
    results = plant(scores)
    claims = [results.paper.claims[0].model_copy(update={"factor": 0.9})]
    results.paper = results.paper.model_copy(update={"claims": claims})
    (claim,) = comparison_table(results).claims
    assert (claim.verdict, claim.excludes_reported) == (verdict, share == 0.9)
    assert ("larger share of 103% is ruled out" if share == 0.9 else "103% is inside") in claim.finding


def test_variants_leave_the_papers_cells_and_claims_alone(plant):
    scores = PAPER + np.random.default_rng(1).normal(0, 0.7, (3, 6))
    wild = np.array([[20.0], [60.0], [35.0]])
    alone = comparison_table(plant(scores))
    table = comparison_table(plant(np.hstack([scores, wild, scores[:, [3]]])))
    assert [cell.row for cell in table.cells] == [*ROWS[:4], "v0", "v1", *ROWS[4:]]
    assert [cell for cell in table.cells if cell.row in ROWS] == alone.cells
    assert (table.claims, table.headline, check_failures(table)) == (alone.claims, alone.headline, [])
    same = table.variants[1]
    assert (same.difference, same.interval, same.verdict) == (0, (0, 0), "inconclusive")


def estimate(scores, replicates=0, first_seed=0):
    scores = np.array(scores, float)
    seeds = list(range(first_seed, first_seed + len(scores)))
    return Estimate(seeds, list(scores), scores[:, None] + replicates + np.zeros(1000), [])


def standardised(values):
    return (values - values.mean()) / values.std(ddof=1)


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
@pytest.mark.parametrize("images", [0, 0.5, 2])
@pytest.mark.parametrize("is_paired", [True, False])
def test_the_detectable_difference_has_80_percent_power(seeds, images, is_paired):
    """Take it from rows whose variances are the true ones, and then simulate the test at that difference."""
    random = np.random.default_rng(0)
    luck = standardised(np.arange(seeds))
    first = estimate(luck, images * standardised(random.normal(size=1000)))
    second = estimate(0 * luck) if is_paired else estimate(luck, first_seed=seeds)
    detectable = Contrast(first, second).detectable(tests=6)

    drawn = random.normal(size=(1 if is_paired else 2, 20_000, seeds))
    difference = detectable + drawn.mean(2).sum(0) + random.normal(0, images, 20_000)
    error = np.sqrt(drawn.var(2, ddof=1).sum(0) / seeds + images**2)
    power = np.mean(2 * stats.t.sf(abs(difference) / error, seeds - 1) < 0.05 / 6)
    print(f"{power:.1%}")
    assert 0.79 <= power <= (0.83 if seeds > 2 else 0.87)  # Satterthwaite's approximation is rough with two


def test_only_the_image_variance_that_seeds_share_is_added(plant):
    random = np.random.default_rng(0)
    scores = EQUAL + random.normal(0, 0.3, (8, 6))

    def variance(noise):
        claim = comparison_table(plant(scores, noise - noise.mean(-1, keepdims=True))).claims[0]
        return ((claim.interval[1] - claim.difference) / stats.t.ppf(0.975, 7)) ** 2

    over_seeds = np.var(scores[:, 3] - scores[:, 2], ddof=1) / 8 / 100**2
    common = random.normal(0, 0.1, (6, IMAGES))
    over_images = np.var(common[3] - common[2]) / IMAGES
    assert variance(common) == pytest.approx(over_seeds + over_images, rel=0.1)
    opposed = common * (-1) ** np.arange(8)[:, None, None]
    assert variance(opposed) == pytest.approx(over_seeds)


@pytest.mark.parametrize("first_seed", [0, 3])
@pytest.mark.parametrize("signs", [[1, 1, 1, 1], [1, -1, 1, -1]], ids=["common", "opposed"])
def test_a_shares_interval_ends_where_the_test_rejects(first_seed, signs):
    random = np.random.default_rng(0)
    noise = np.array(signs)[:, None] * random.normal(0, 0.005, (2, 1, 1000))
    first = estimate(random.normal(0.5, 0.02, 4), noise[0], first_seed)
    second = estimate(random.normal(0.6, 0.02, 4), noise[1])
    for factor in Contrast(first, second).share_interval():
        assert Contrast(first, second, factor).p_value == pytest.approx(0.05)
    assert Contrast(first, estimate([0.1, 2, 0.1, 0.2])).share_interval() is None


def test_the_statistics_are_the_textbooks(plant):
    """Every row finds the same images hard, so the paired bootstrap adds nothing."""
    scores = PAPER + np.random.default_rng(1).normal(0, 0.7, (5, 6))
    results, x = plant(scores), scores / 100
    table = comparison_table(results)
    s = x.var(0, ddof=1).mean() ** 0.5
    assert table.cells[0].margin == pytest.approx(stats.t.ppf(0.975, 24) * s * (6 / 5) ** 0.5)
    claim, paired = table.claims[5], stats.ttest_rel(x[:, 3], x[:, 1])
    assert claim.p_value == pytest.approx(paired.pvalue)
    assert claim.interval == pytest.approx(paired.confidence_interval())
    assert claim.reported_difference == pytest.approx(0.0332)
    assert claim.reported_p_value == pytest.approx(stats.ttest_1samp(x[:, 3] - x[:, 1], 0.0332).pvalue)

    results.measured["soft-attn", "de"] = with_seeds(results.measured["soft-attn", "de"], slice(3))
    welch = stats.ttest_ind(x[:, 3], x[:3, 1], equal_var=False)
    assert comparison_table(results).claims[5].p_value == pytest.approx(2 * stats.t.sf(welch.statistic, 2))


def test_one_seed_on_either_side_is_not_tested(plant):
    results = plant(PAPER + np.random.default_rng(1).normal(0, 0.1, (5, 6)))
    results.measured["trans", "de"] = with_seeds(results.measured["trans", "de"], slice(1))
    table = comparison_table(results)
    assert [claim.p_value is None for claim in table.claims] == [False] * 4 + [True, False]
    assert table.claims[4].verdict == "inconclusive" and "test images only" in table.claims[4].finding
    assert "--seeds 5" in table.headline[-1]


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
    first, second = (EQUAL + random.normal(0, 0.5, (5, 6)) for _ in range(2))
    first[:, 1] += 3
    cells = comparison_table(plant(first), plant(second)).cells
    assert [cell.verdict for cell in cells] == ["inconclusive", "above", *["inconclusive"] * 4]
    assert {(cell.margin, cell.pooled_deviation) for cell in cells} == {(None, None)}
    assert verdicts(comparison_table(plant(first[:1]), plant(second[:1])).cells) == {"inconclusive"}


@pytest.mark.parametrize("symptom", ["one caption", "three captions", "blind", "rising loss"])
def test_a_broken_row_is_named_and_not_judged(plant, cycle_run, symptom):
    results = plant(PAPER + np.random.default_rng(0).normal(0, 0.3, (5, 6)))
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
