#!/usr/bin/env bash
# Builds the image and the chart, and pushes both to an OCI registry. See docs/guides/install.md.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "$*" >&2
  exit 2
}

usage='usage: hack/release.sh [--plain-http] REGISTRY[/PATH] [ARGUMENT OF THE IMAGE BUILD...]'
plain_http=
if [[ ${1:-} == --plain-http ]]; then
  plain_http=1
  shift
fi
[[ $# -gt 0 ]] || fail "$usage"
registry=${1%/}
shift
[[ $registry =~ ^[a-zA-Z0-9][a-zA-Z0-9.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*$ ]] ||
  fail "expected a registry such as registry.example.com/team, with no scheme or tag, got $registry"$'\n'"$usage"

builder=${BUILDER:-$(command -v buildah podman docker | head -n 1 || true)}
command -v "$builder" >/dev/null || fail "no image builder${builder:+ named $builder}: install buildah, podman or docker, or set BUILDER"
command -v helm >/dev/null || fail 'helm is missing'

chart=charts/volume-controllers
version=$(sed -n 's/^appVersion: //p' $chart/Chart.yaml)
image=$registry/volume-controllers
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The packaged chart names the image beside it, so it installs with no values.
cp -r $chart "$work/chart"
sed -e '/# No image is published/d' -e "s|^  repository: .*|  repository: $image|" $chart/values.yaml >"$work/chart/values.yaml"
helm package "$work/chart" --destination "$work"

build=(--tag "$image:$version")
for base in BUILD_IMAGE RUNTIME_IMAGE; do
  [[ ! ${!base:-} ]] || build+=(--build-arg "$base=${!base}")
done
"$builder" build "${build[@]}" "$@" .

# The image goes first, so that no chart ever names one that is missing. Docker's daemon has its own list of plain registries.
push=(push)
[[ ! $plain_http || ${builder##*/} == docker ]] || push+=(--tls-verify=false)
"$builder" "${push[@]}" "$image:$version"
helm push ${plain_http:+--plain-http} "$work"/volume-controllers-*.tgz "oci://$registry/charts"

echo "helm install volume-controllers oci://$registry/charts/volume-controllers --version $version${plain_http:+ --plain-http}" \
  '--namespace volume-controllers --create-namespace --wait'
