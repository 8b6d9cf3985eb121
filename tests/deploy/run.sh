#!/usr/bin/env bash
# Run these tests in namespaces of their own. Usage: run.sh TOOLS PYTHON [pytest's arguments] (as root)
# Nothing outside can reach the services or be reached by them, and the kernel removes every process,
# bridge and mount when the run ends, however it ends.
set -euo pipefail
if [ $$ != 1 ]; then
    exec unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "$0" "$@"
fi
tools=$(realpath "$1") python=$(realpath --no-symlinks "$2")
shift 2

mount -t tmpfs tmpfs /run
hostname localhost
ip link set lo up
ip link add hosts type bridge
ip address add 10.77.0.1/24 dev hosts
ip link set hosts up

for name in "${!AWS_@}" "${!DASK_@}" "${!FSSPEC_@}" "${!SLURM_@}" "${!SBATCH_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY; do
    unset "$name"
done
export SFT_DASK_TOOLS=$tools PATH=$(dirname "$python"):$tools/bin:$PATH:/usr/sbin
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 XDG_STATE_HOME=/run/state
# This shell stays, since process 1 must collect the orphans.
"$python" -m pytest -o addopts=--strict-markers "$@"
exit
