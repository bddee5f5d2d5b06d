"""Where jobs run: in this process, in several, or on Slurm."""
