#!/usr/bin/env bash
# Run any sft-dask command as a batch job. Its [cluster] section then submits the workers' jobs.
# With sft-dask on the PATH: sbatch driver.sbatch sweep --config run.toml
# Flags before the script's name override these, as in: sbatch --time=48:00:00 driver.sbatch ...
#SBATCH --job-name=sft-dask
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --output=sft-dask-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
# A minute before the time limit, the driver is told to release its workers.
#SBATCH --signal=B:TERM@60
exec sft-dask "$@"
