#!/usr/bin/env bash
# images.sh BUILD PUSH: runs the two commands that build and push the product's image, and then the release
# script, of the last release and of this one.
# With no public registry in reach, the base images are stand-ins made of local files.
set -euo pipefail
work=$E2E/state/build images=$E2E/state/images
mkdir -p "$work" "$images"

cat >"$work/containers.conf" <<EOF
[engine]
helper_binaries_dir = ["/usr/lib/podman"]
[network]
network_config_dir = "$work/networks"
EOF
echo '{"default":[{"type":"insecureAcceptAnything"}]}' >"$work/policy.json"
export CONTAINERS_CONF=$work/containers.conf
builder=("$BUILDAH" --root "$work/storage" --runroot /run/buildah --storage-driver overlay)
buildah() { "${builder[@]}" "$@"; }
policy=(--signature-policy "$work/policy.json")

add_busybox() {
  install -D "$(command -v busybox)" "$1/bin/busybox"
  for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"; done
}

# Kubernetes' own tests also run it in place of agnhost, whose idle command is `pause`. They need the full dd and nsenter.
add_workload() {
  local program library
  add_busybox "$1"
  [[ ${UPSTREAM_SUITE:-} ]] || return 0
  for program in /bin/dd /usr/bin/nsenter; do
    install -D "$program" "$1/usr/bin/${program##*/}"
    for library in $(ldd "$program" | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
  done
  # Busybox's shell prefers its own dd to any on PATH.
  rm "$1/bin/sh"
  install /bin/dash "$1/bin/sh"
  install -d -m 1777 "$1/tmp"
  printf '#!/bin/sh\ntrap exit TERM; while :; do sleep 3600 & wait; done\n' >"$1/bin/pause"
  chmod +x "$1/bin/pause"
}

# The layout of the default runtime image: Node in /nodejs, its libraries, and no shell.
add_node() {
  local library
  install -D "$NODE_24/node" "$1/nodejs/bin/node"
  for library in $(ldd "$NODE_24/node" | grep -o '/[^ ]*'); do
    if [[ $library == "$NODE_24"/* ]]; then
      install -D "$library" "$1/nodejs/lib/${library##*/}"
    else
      install -D "$library" "$1$library"
    fi
  done
}

add_toolchain() {
  add_busybox "$1"
  add_node "$1"
  mkdir -p "$1"/{usr/bin,tmp,root,nodejs/lib/node_modules}
  cp -r "$NODE_24/../lib/node_modules/npm" "$1/nodejs/lib/node_modules"
  ln -s /nodejs/lib/node_modules/npm/bin/npm-cli.js "$1/usr/bin/npm"
  ln -s /nodejs/bin/node /bin/env "$1/usr/bin"
}

# stand_in NAME FILL CONFIG...
stand_in() {
  local container
  container=$(buildah from "${policy[@]}" scratch)
  "$2" "$(buildah mount "$container")"
  buildah config --env PATH=/usr/bin:/bin "${@:3}" "$container"
  buildah commit "${policy[@]}" --quiet --rm "$container" "localhost/$1:e2e"
}

stand_in busybox add_workload --cmd "/bin/sh -c 'trap exit TERM; while :; do sleep 3600 & wait; done'"
stand_in runtime add_node
stand_in toolchain add_toolchain --env npm_config_offline=true --env npm_config_cache=/npm --env "npm_config_registry=$NPM_REGISTRY"
buildah push "${policy[@]}" --quiet localhost/busybox:e2e "docker-archive:$images/busybox.tar:localhost/busybox:e2e"

# The buildah that the commands find: it has this run's storage, and builds offline.
mkdir -p "$work/bin"
offline=(
  --pull=never --layers --isolation=chroot --volume "$NPM_CACHE:/npm:O"
  --ulimit "nofile=$(ulimit -Hn):$(ulimit -Hn)" --ulimit nproc=4096:4096
)
cat >"$work/bin/buildah" <<EOF
#!/usr/bin/env bash
[[ \$1 != build ]] || offline=(${offline[*]@Q})
exec ${builder[*]@Q} "\$1" ${policy[*]@Q} "\${offline[@]}" "\${@:2}"
EOF
chmod +x "$work/bin/buildah"
unset -f buildah
PATH=$work/bin:${HELM_4%/*}:$PATH

export BUILD_IMAGE=localhost/toolchain:e2e RUNTIME_IMAGE=localhost/runtime:e2e
eval "${1/#buildah build/buildah build --build-arg BUILD_IMAGE --build-arg RUNTIME_IMAGE}"
eval "${2/#buildah push/buildah push --tls-verify=false}"
for source in "$E2E/state/last-release" .; do
  [[ ! -d $source ]] || "$source/hack/release.sh" --plain-http "${IMAGE%/*}/released"
done
