#!/usr/bin/env bash
# Checks the chart with Helm 3 and 4, and its alerts with promtool. It needs no root and no cluster.
set -euo pipefail
cd "$(dirname "$0")/../.."
source hack/e2e/tools.sh

need promtool prometheus
find_helms
exec node --import tsx --test --test-reporter=spec test/e2e/chart/*.test.ts
