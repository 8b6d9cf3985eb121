#!/usr/bin/env bash
# Install the services that tests/deploy starts. Usage: install.sh FOLDER (as root, on Debian).
set -euo pipefail
tools=$1

debian() {
    local missing=()
    for package in slurmctld slurmd slurm-client munge iproute2 openssl; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    # Debian starts a daemon when it installs one, unless this file forbids it.
    local policy=/usr/sbin/policy-rc.d
    if [ -e $policy ]; then mv $policy $policy.sft-dask; fi
    trap "rm -f $policy; if [ -e $policy.sft-dask ]; then mv $policy.sft-dask $policy; fi" EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
    if [ -d /run/systemd/system ]; then
        for package in "${missing[@]}"; do
            case $package in slurmctld | slurmd | munge) systemctl disable "$package" ;; esac
        done
    fi
}

(debian) &
installing=$!
micromamba create -q -y -p "$tools" --override-channels -c conda-forge \
    seaweedfs etcd kubernetes-server kubernetes-client docker-compose postgresql pgvector
# Only the operator's CRD files are needed, not its dependencies.
"${PYTHON:-python3}" -m pip install -q --no-deps --upgrade --target "$tools/operator" dask-kubernetes
wait $installing
