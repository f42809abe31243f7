#!/usr/bin/env bash
# The end-to-end test: a cluster with two real kubelets, in namespaces that have no route out. See docs/internals/e2e.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
source hack/e2e/tools.sh
source hack/e2e/cgroups.sh

[[ $(uname) == Linux && $EUID == 0 ]] || fail 'the end-to-end test needs root on Linux'
[[ -d /sys/fs/cgroup/memory ]] || fail 'the end-to-end test needs cgroup v1; boot with systemd.unified_cgroup_hierarchy=0'
PATH=$PATH:/usr/sbin:/sbin
need containerd containerd
need /usr/lib/cni/bridge containernetworking-plugins
need /usr/lib/podman/netavark netavark
need busybox busybox-static
! ldd "$(command -v busybox)" &>/dev/null || fail 'busybox must be static; on Debian, install the package busybox-static'
need ip iproute2
need pgrep procps
need mkfs.ext4 e2fsprogs
need promtool prometheus
need docker-registry docker-registry
find_helms
kubernetes=${KUBEBUILDER_ASSETS:-$(conda_bin e2e-kubernetes-1.34 kubernetes-{server,node,client}=1.34 etcd)}
for program in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl; do
  [[ -x $kubernetes/$program ]] || fail "$program is missing from $kubernetes"
done
# Debian's build cannot discover Kubernetes endpoints, and this one has no promtool.
PROMETHEUS=$(conda_bin prometheus prometheus)/prometheus
BUILDAH=$(conda_bin buildah buildah)/buildah
NODE_24=$(conda_bin node-24 'nodejs>=24.6,<25')
node hack/setup.mjs --no-types

# The image is built offline, from a cache that holds exactly what the lock file names.
NPM_CACHE=$tool_cache/e2e-npm
NPM_REGISTRY=$(npm config get registry)
wanted=$(sha256sum package-lock.json - <<<"$NPM_REGISTRY")
if [[ ! -e $NPM_CACHE/.complete || $(<"$NPM_CACHE/.complete") != "$wanted" ]]; then
  echo "Filling $NPM_CACHE"
  mkdir -p "$NPM_CACHE/project"
  cp package.json package-lock.json "$NPM_CACHE/project"
  (cd "$NPM_CACHE/project" && PATH=$NODE_24:$PATH npm ci --prefix . --cache "$NPM_CACHE" --registry "$NPM_REGISTRY" \
    --prefer-offline --include=dev --ignore-scripts --no-audit --no-fund --loglevel error)
  rm -rf "$NPM_CACHE/project"
  echo "$wanted" >"$NPM_CACHE/.complete"
fi

# Not under TMPDIR: the path of a socket is limited to 108 bytes.
E2E=$(mktemp -d /tmp/vc-e2e.XXXXXX)
mkdir -p "$E2E"/{logs,state/tmp}

# The source of the last release, for the upgrade. A shallow clone lacks it, and the scenario then says so.
last_release=59e1d26
if git cat-file -e "$last_release^{commit}" 2>/dev/null; then
  git archive --prefix=last-release/ "$last_release" | tar --extract --directory "$E2E/state"
fi

loop_devices_in() {
  losetup --list --noheadings --output NAME,BACK-FILE | awk -v folder="/$1/" 'index($2, folder) { print $1 }'
}

# The kubelet pins each raw block volume with a loop device of its own, on top of the driver's.
release_loop_devices() {
  local device pins
  for _ in {1..60}; do
    [[ $(loop_devices_in "$1") ]] || return 0
    for device in $(loop_devices_in "$1"); do
      pins=$(losetup --noheadings --output NAME --associated "$device")
      xargs losetup --detach <<<"${pins:-$device}" || true
    done
    sleep 0.5
  done
  echo "these loop devices are still in use: $(loop_devices_in "$1" | xargs)" >&2
  return 1
}

clean_up() {
  local status=$? attempt
  trap '' INT TERM HUP
  # The namespace's first process dies with unshare, and takes every other process, mount and link with it.
  [[ ! ${cluster:-} ]] || kill -KILL "$cluster" 2>/dev/null || true
  wait 2>/dev/null || true
  for attempt in {1..120}; do
    remove_cgroups "${E2E##*/}" 2>/dev/null && break
    sleep 0.5
  done
  ((attempt < 120)) || remove_cgroups "${E2E##*/}" || status=1
  release_loop_devices "${E2E##*/}" || status=1
  rm -rf --one-file-system "$E2E/state"
  echo "The logs are in $E2E/logs"
  exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

export E2E PROMETHEUS BUILDAH NODE_24 NPM_CACHE NPM_REGISTRY
PATH=$kubernetes:$PATH KUBEBUILDER_ASSETS=$kubernetes setpriv --pdeathsig KILL \
  unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc --propagation private \
  bash hack/e2e/inside.sh "$@" &
cluster=$!

# For --keep: runs a shell, or a command, in the cluster's namespaces.
cat >"$E2E/state/enter" <<EOF
#!/usr/bin/env bash
export KUBECONFIG=${E2E@Q}/state/kubeconfig PATH=${kubernetes@Q}:$(printf %q "${HELM_4%/*}"):\$PATH
exec nsenter --target "\$(pgrep --parent $cluster)" --net --mount --pid --uts --ipc --wd=${PWD@Q} "\${@:-bash}"
EOF
chmod 700 "$E2E/state/enter"

status=0
wait "$cluster" || status=$?
cluster=
exit "$status"
