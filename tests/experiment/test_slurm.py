"""What is asked of Slurm, with stand-ins for its commands. scripts/check_slurm.sh uses a real one."""

import os
import shutil
import subprocess

import pytest

from repro.errors import InputError
from repro.experiment import execution, slurm
from repro.experiment.slurm import sbatch_options
from tests.support import TINY_TOKENS, run_cli


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("5:30", 6), ("4:00:00", 240), ("2-0", 2880), ("1-2:30", 1590), ("1-00:00:01", 1441)],
)
def test_each_of_sbatchs_forms_of_time(text, minutes):
    assert sbatch_options([f"time={text}"]) == {"time": minutes}


@pytest.mark.parametrize("word", ["cycle-attn", "all", "mine.toml", "time", "nodes=2", "clusters=a,b"])
def test_words_that_are_no_options_of_ours(word):
    with pytest.raises(InputError, match="--slurm"):
        sbatch_options([word])


def test_from_an_allocation_and_over_nfs(tokens_run, tmp_path, monkeypatch, without_figures):
    pytest.importorskip("submitit")
    scripts = {
        "sbatch": f'cat "$1" >"{tmp_path}/script"; env >"{tmp_path}/env"; '
        "echo Submitted batch job 7 on cluster b",
        "squeue": f'echo "$* $SQUEUE_STATES" >>"{tmp_path}/questions"; echo CLUSTER: b',
        "srun": "",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_CPU": "1", "SLURM_CONF": "a", "SBATCH_ACCOUNT": "a"}
    for name, value in (
        variables | {"SQUEUE_STATES": "R", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ).items():
        monkeypatch.setenv(name, value)
    job, now = "rows/en/seed-0", [0.0]

    class Clock:
        def monotonic(self):
            return now[0]

        def sleep(self, seconds):
            now[0] += seconds
            if now[0] > 110:  # the job left the queue at 60
                shutil.copytree(
                    tokens_run / job, tmp_path / "out" / tokens_run.name / job, dirs_exist_ok=True
                )

    for module in slurm, execution:
        monkeypatch.setattr(module, "time", Clock())
    options = "--rows", "en", "--out", tmp_path / "out", "--slurm", "exclusive", "time=2-0", "clusters=b"
    assert (result := run_cli("run", *TINY_TOKENS, *options)).code == 0, result.err
    script, inherited = ((tmp_path / name).read_text() for name in ("script", "env"))
    assert "#SBATCH --exclusive\n" in script and "--time=2880" in script and "wckey" not in script
    (tmp_path / "srun").write_text('#!/bin/sh\necho "${SRUN_CPUS_PER_TASK-unset}"\n')
    for cpus, expected in ({"SLURM_CPUS_PER_TASK": "4"}, "4\n"), ({}, "unset\n"):
        allocation = {"PATH": os.environ["PATH"], **cpus}
        assert subprocess.check_output(["bash", "-c", script], env=allocation, text=True) == expected
    assert [name for name in variables if f"{name}=" in inherited] == ["SLURM_CONF", "SBATCH_ACCOUNT"]
    question = "--me --all --noheader --format=%i %j --clusters=b "
    assert (tmp_path / "questions").read_text().splitlines() == [question] * 2
