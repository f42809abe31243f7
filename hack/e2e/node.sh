#!/usr/bin/env bash
# node.sh NAME NUMBER KUBECONFIG: a node with its own network, mounts, processes, cgroups, containerd and kubelet.
set -euo pipefail
source "$(dirname "$0")/cgroups.sh"
name=$1 number=$2 kubeconfig=$3
home=$E2E/state/$name
address=10.1.0.1$number

if [[ $$ != 1 ]]; then
  # Only the namespace of inside.sh has this bridge.
  ip link show cluster >/dev/null
  if [[ -e /run/netns/$name ]]; then
    # It has been killed before. The kubelet would wait seconds for the container of each old cgroup.
    remove_cgroups "${E2E##*/}-$name"
    ip link delete "$name"
    ip netns delete "$name"
  fi
  ip netns add "$name"
  ip link add "$name" master cluster up type veth peer name eth0 netns "$name"
  ip -n "$name" link set lo up
  ip -n "$name" link set eth0 up
  ip -n "$name" address add "$address/24" dev eth0
  ip -n "$name" route add default via 10.1.0.1
  # For the replies of its kubelet to the pods of the other node.
  ip -n "$name" route add "10.2.$((3 - number)).0/24" via "10.1.0.1$((3 - number))"
  ip route replace "10.2.$number.0/24" via "$address"
  join_cgroup "${E2E##*/}-$name"
  exec nsenter --net="/run/netns/$name" \
    unshare --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc --propagation private bash "$0" "$@"
fi

hostname "$name"
remount_sys
mkdir -p "$home"/{lib/manifests,log,cni,sysctl}
mount -t tmpfs tmpfs /run
mount --bind "$home/lib" /var/lib
mount --bind "$home/log" /var/log
# These settings are host-wide. The kubelet sees the values that it wants, and protectKernelDefaults stops it writing any.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  key=${setting%=*}
  echo "${setting#*=}" >"$home/sysctl/${key//\//.}"
  mount --bind "$home/sysctl/${key//\//.}" "/proc/sys/$key"
done
mount --make-rshared /

cat >"$home/cni/10-pods.conflist" <<EOF
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipMasq": false,
  "ipam": { "type": "host-local", "subnet": "10.2.$number.0/24" } }] }
EOF
cat >"$home/containerd.toml" <<EOF
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:e2e"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$home/cni" }
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5000"]
endpoint = ["http://10.1.0.1:5000"]
EOF
cat >"$home/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: { anonymous: { enabled: true }, webhook: { enabled: true } }
authorization: { mode: Webhook }
protectKernelDefaults: true
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
resolvConf: ""
staticPodPath: /var/lib/manifests
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%" }
# Without this, cAdvisor measures no filesystem, and /stats/summary answers 500.
localStorageCapacityIsolation: true
nodeStatusUpdateFrequency: 2s
nodeLeaseDurationSeconds: 20
syncFrequency: 10s
volumeStatsAggPeriod: 3s
EOF

containerd --config "$home/containerd.toml" &>"$E2E/logs/$name-containerd.log" &
for image in "$E2E"/state/images/*.tar; do
  ctr --connect-timeout 2m --namespace k8s.io images import "$image"
done
kubelet --config "$home/kubelet.yaml" --kubeconfig "$kubeconfig" --node-ip "$address" --v 2 &>"$E2E/logs/$name-kubelet.log" &
wait -n
echo 'containerd or the kubelet has ended' >&2
exit 1
