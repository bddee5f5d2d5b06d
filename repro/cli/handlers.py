"""One function for each command. Each imports what it needs, so that comparing never loads Chainer."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from functools import partial

from repro.errors import InputError
from repro.files import json_text, printable
from repro.progress import console, log

CHECK_FAILED = 1
AFTER_THE_DEMO = """\
That was the demo, on drawn scenes. This tries the papers' data, and says first what it would download:

    scripts/reproduce_table1.sh all --data data --seeds 3 --trial      (or: repro run ...)"""
AFTER_THE_TRIAL = """\
The trial went through. Its scores mean nothing.
The same command without --trial is the whole run, with {seeds} seed(s):"""


def _overrides(arguments: Namespace) -> list[str]:
    return arguments.set + ([f"rows={json_text(arguments.rows, indent=None)}"] if arguments.rows else [])


def _fail(problems: Sequence[str]) -> int:
    for problem in problems:
        console.print(f"failed: {printable(problem)}")
    return CHECK_FAILED if problems else 0


def _show(findings: Iterable[tuple[str, str, bool]]) -> bool:
    """Return whether all are well."""
    healthy = True
    for topic, text, ok in findings:
        print(f"{'ok' if ok else 'FAILED':6}  {topic}: " + text.replace("\n", "\n" + " " * 8))
        healthy = healthy and ok
    return healthy


def run(arguments: Namespace) -> int:
    from repro.commands import trial
    from repro.commands.run import choose_executor, load_recipes, plan_runs, run_all
    from repro.preflight.fetch import Consent
    from repro.report.formats import render

    recipes = load_recipes(arguments.recipes, _overrides(arguments))
    states = wholes = plan_runs(recipes, arguments.data, arguments.out, arguments.seeds)
    consent = Consent(arguments.yes, arguments.flickr_mirror, arguments.accept_checksum)
    executor = choose_executor(arguments.jobs, arguments.slurm, arguments.device, arguments.ops)
    command = ["repro", *(word.encode(errors="replace").decode() for word in arguments.argv)]
    if arguments.trial:
        states = [trial.plan_trial(recipe, arguments.data, arguments.out) for recipe in recipes]
    failures = []
    for folder, table in run_all(states, consent, executor, arguments.device, arguments.ops, command):
        print(render(table, "text"))
        log.info(f"the report is {folder.path / 'report.html'}\n")
        failures += [f"{table.name}, {job}: {cause}" for job, cause in table.failures.items()]
    if arguments.trial and not failures:
        for checked, problems in map(trial.archive_and_verify, states):
            print("\n".join(checked), end="\n\n")
            failures += problems
        if not failures:
            print(AFTER_THE_TRIAL.format(seeds=max(len(state.plan.seeds) for state in wholes)))
            _show(trial.estimate_whole(wholes, states, executor, arguments.device))
    elif all(recipe.data.scenes for recipe in recipes):
        print(AFTER_THE_DEMO)
    return _fail(failures)


def status(arguments: Namespace) -> int:
    from repro.commands.status import run_status
    from repro.report.formats import section_as_text

    print("\n".join(map(section_as_text, run_status(arguments.run))), end="")
    return 0


def compare(arguments: Namespace) -> int:
    from repro.commands.compare import compare_runs
    from repro.report.formats import render
    from repro.verdict.comparison import check_failures

    if arguments.other and (arguments.check or arguments.figures):
        raise InputError("--check and --figures set one run against the paper. Leave out the other run.")
    table = compare_runs(arguments.run, arguments.other, arguments.figures)
    print(render(table, arguments.format, arguments.details), end="")
    return _fail(check_failures(table)) if arguments.check else 0


def archive(arguments: Namespace) -> int:
    from repro.commands.archive import write_archive

    if not write_archive(arguments.run, arguments.output, arguments.with_models):
        log.warning("the run is not complete, and the archive's table says so")
    print(arguments.output)
    return 0


def verify(arguments: Namespace) -> int:
    from repro.commands.verify import verify_run

    rescore = None
    if arguments.data:
        from repro.commands.rescoring import rescoring_problems

        rescore = partial(rescoring_problems, data=arguments.data, overrides=arguments.set)
    checked, problems = verify_run(arguments.run, rescore)
    print("\n".join(checked))
    return _fail(problems)


def fetch(arguments: Namespace) -> int:
    from repro.papers import load_recipe
    from repro.pipeline.plan import Plan
    from repro.preflight.fetch import Consent, fetch_data
    from repro.recipe.loading import expand_groups

    consent = Consent(True, arguments.flickr_mirror, arguments.accept_checksum)
    recipes = [load_recipe(source, _overrides(arguments)) for source in expand_groups(arguments.recipes)]
    for plan in fetch_data([Plan(recipe, arguments.data) for recipe in recipes], consent):
        images, weights = len(plan.image_digests), plan.weights_digest[:12]
        print(f"{plan.recipe.name}: {images:,} images and their captions are there; weights {weights}")
    return 0


def doctor(arguments: Namespace) -> int:
    from repro.commands.doctor import diagnose
    from repro.commands.run import load_recipes, plan_runs

    recipes = load_recipes(arguments.recipes, _overrides(arguments))
    states = plan_runs(recipes, arguments.data, arguments.out, arguments.seeds)
    return 0 if _show(diagnose(states, arguments.device, arguments.ops)) else CHECK_FAILED


def caption(arguments: Namespace) -> int:
    from repro.commands.caption import caption_images
    from repro.framework import choose_device

    chosen = arguments.lang, arguments.beam, arguments.vocab, arguments.weights
    device = choose_device(arguments.device)
    results = caption_images(
        arguments.model, arguments.images, *chosen, device, arguments.ops, arguments.attention
    )
    lines = ("\t".join(map(printable, (r.file, r.language or "", r.caption))) for r in results)
    print(json_text([r._asdict() for r in results]).rstrip() if arguments.json else "\n".join(lines))
    return 0


def score(arguments: Namespace) -> int:
    from repro.commands.score import score_files

    chosen = arguments.lang, arguments.protocol, arguments.metrics, arguments.subset
    fields = score_files(arguments.references, arguments.results, *chosen)._asdict()
    scores = fields.pop("scores")
    lines = [f"{name:19} {value:.4f}" for name, value in scores.items()]
    lines += [f"{name:19} {value}" for name, value in fields.items()]
    print(json_text(scores | fields).rstrip() if arguments.json else "\n".join(lines))
    return 0
