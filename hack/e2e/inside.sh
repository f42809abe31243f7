#!/usr/bin/env bash
# The first process of the cluster's namespaces. The control plane and the scenarios run here.
set -euo pipefail
[[ $$ == 1 ]] || { echo 'run this through npm run e2e' >&2; exit 2; }

mkdir "$E2E/state/var-lib" "$E2E/state/home"
mount -t tmpfs tmpfs /run
mount --bind "$E2E/state/var-lib" /var/lib

ip link set lo up
# The address of the kubernetes Service.
ip address add 10.0.0.1/32 dev lo
ip link add cluster type bridge
ip address add 10.1.0.1/24 dev cluster
ip link set cluster up

unset KUBERNETES_MINOR {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY XDG_{CACHE,CONFIG,DATA}_HOME XDG_RUNTIME_DIR
node=$(node -p process.execPath)
# The shell stays, to reap orphans.
HOME=$E2E/state/home TMPDIR=$E2E/state/tmp "$node" --import tsx test/e2e/main.ts "$@" 2>&1 | tee "$E2E/logs/e2e.log"
