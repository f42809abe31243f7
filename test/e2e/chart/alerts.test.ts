import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, it } from 'node:test';
import { RELEASE } from '../commands.ts';
import { renderMonitoring } from '../render.ts';
import { run } from '../shell.ts';

const { rules, alerts } = await renderMonitoring();
const folder = mkdtempSync(join(tmpdir(), 'alerts-'));
after(() => rmSync(folder, { recursive: true }));
function write(name, value) {
  writeFileSync(join(folder, name), JSON.stringify(value));
  return join(folder, name);
}
const ruleFiles = Object.fromEntries(Object.entries(rules).map(([mode, each]) => [mode, write(`${mode}.json`, each)]));

/** A sample a minute, for half an hour. */
function series(name, labels, values) {
  const pairs = Object.entries({ job: RELEASE, ...labels }).map(([key, value]) => `${key}="${value}"`);
  return { series: `${name}{${pairs.join()}}`, values };
}
const lease = (controller, values, pod = 'a') =>
  series('leader_election_master_status', { name: `volume-controllers-${controller}`, pod }, values);
const waiting = (controller, queue, reason, values = '0+60x30') =>
  series('volume_controllers_waiting_oldest_seconds', { controller, queue, reason }, values);
const attachment = (reason, values) => waiting('attach-detach', 'attach_detach', reason, values);
const requests = (code, values) => series('rest_client_requests_total', { code, pod: 'a' }, values);
const forced = (values) =>
  series('attach_detach_controller_attachdetach_controller_forced_detaches', { reason: 'timeout' }, values);
const onDeadNode = (values) => series('volume_controllers_pods_on_not_ready_nodes', { node: 'a' }, values);
const awaitingFence = (node, values) => series('volume_controllers_awaiting_fence', { node }, values);
const foreign = (values) => series('volume_controllers_foreign_writes_total', { controller: 'expand' }, values);
const divergent = (values) =>
  series('volume_controllers_dry_run_divergent', { controller: 'pv-binder', action: 'bind' }, values);

const inForce = (controller, values) => series('volume_controllers_takeover_in_force', { controller }, values);

const HEALTHY = [
  ...['attach-detach', 'pv-binder', 'expand'].map((controller) => inForce(controller, '1x30')),
  ...['attach-detach', 'pv-binder', 'expand'].map((controller) => lease(controller, '1x30')),
  series('up', {}, '1x30'),
  requests('200', '0+30x30'),
];

/** What happens, the series that differ from a healthy cluster's, and the one alert that fires in the end. */
const CASES = {
  live: [
    ['nothing is wrong', []],
    ['the Lease changes hands', [lease('expand', '1x28 0 0'), lease('expand', '0x29 1', 'b')]],
    ['all replicas stand by', [lease('expand', '1x20 0x9')], 'VolumeControllersNoLeader'],
    ['all replicas are gone', [lease('pv-binder', '1x20 stale')], 'VolumeControllersNoLeader'],
    ['an attach fails', [attachment('AttachFailed')], 'VolumeAttachStuck'],
    ['a volume is held elsewhere', [attachment('AttachedElsewhere')], 'VolumeAttachStuck'],
    ["a pod's node does not exist", [attachment('NodeMissing')], 'VolumeAttachStuck'],
    ['attaches take five minutes each', [attachment('Attaching', '300x30')]],
    ['a node has just died under its pods', [onDeadNode('_x27 3x3')], 'VolumeNodeNotReady'],
    ['a node is NotReady for a minute', [onDeadNode('_x29 3 3')]],
    ['only a fence will free a volume', [awaitingFence('a', '_x27 1x3')], 'VolumeWaitingForFence'],
    ['the node has been fenced', [awaitingFence('a', '1x20 stale'), awaitingFence('', '0x30')]],
    ['a detach fails', [attachment('DetachFailed')], 'VolumeDetachStuck'],
    ['a node does not unmount', [attachment('WaitingForUnmount')], 'VolumeDetachStuck'],
    ['a running pod keeps its volume', [attachment('HeldByPod')]],
    ['a provisioner does not answer', [waiting('pv-binder', 'claims', 'ExternalProvisioning')], 'VolumeClaimStuck'],
    ['a claim has no pod yet', [waiting('pv-binder', 'claims', 'WaitForFirstConsumer')]],
    ['a released volume is retained', [waiting('pv-binder', 'volumes', 'Retained')]],
    ['a resizer does not answer', [waiting('expand', 'volume_expand', 'ExternalExpanding')], 'VolumeResizeStuck'],
    [
      "a quota refuses a set's growth",
      [waiting('statefulset-claims', 'statefulset_claims', 'SetGrowthRefused')],
      'VolumeSetGrowthStuck',
    ],
    ['a volume is detached by force', [forced('0x25 1x4')], 'VolumeForceDetached'],
    ['a new leader forces a detach before it is scraped', [forced('_x25 1x4')], 'VolumeForceDetached'],
    ['the forced detach was long ago', [forced('0 1x29')]],
    ['the built-in controller writes', [foreign('0x25 3x4')], 'VolumeControllersTwoWriters'],
    ['it writes before a new leader is scraped', [foreign('_x25 3x4')], 'VolumeControllersTwoWriters'],
    ['the built-in controller has stopped writing', [foreign('0 3x29')]],
    [
      'a controller has stood down',
      [series('volume_controllers_blocked', { controller: 'expand', reason: 'TwoWriters' }, '0x20 1x9')],
      'VolumeControllersBlocked',
    ],
    ['most nodes are down', [series('volume_controllers_brake_engaged', {}, '0x20 1x9')], 'VolumeTimeoutsSuspended'],
    ['the API server fails', [requests('503', '0+10x30')], 'VolumeControllersAPIErrors'],
    ['the API server is out of reach', [requests('<error>', '0+10x30')], 'VolumeControllersAPIErrors'],
    ['one request a minute is refused', [requests('403', '0+1x30')], 'VolumeControllersAPIErrors'],
    ['writes conflict, and a few requests fail', [requests('409', '0+20x30'), requests('500', '0+1x30')]],
  ],
  takeover: [
    ['a takeover is in force', []],
    ['a claim has run out', [inForce('attach-detach', '1x27 0x2')], 'VolumeControllersHandedBack'],
    ['the pods of a takeover are gone', [inForce('pv-binder', '1x27 stale')], 'VolumeControllersHandedBack'],
    [
      'a policy is frozen',
      [series('volume_controllers_takeover_frozen', {}, '0x20 1x9')],
      'VolumeControllersCannotHandBack',
    ],
  ],
  dry: [
    ['a dry run holds no Lease', [lease('expand', '0x30')]],
    ['a dry run diverges', [divergent('_x25 2x4')], 'VolumeControllersDivergence'],
    [
      'a dry run would grow a claim, which no built-in controller does',
      [
        series(
          'volume_controllers_dry_run_divergent',
          { controller: 'statefulset-claims', action: 'grow-claim' },
          '1x30',
        ),
      ],
    ],
    ['a divergence has ended', [divergent('2x10 stale')]],
    ['a dry run is down', [series('up', {}, '1x10 0x19')], 'VolumeControllersDryRunDown'],
  ],
};

for (const [mode, cases] of Object.entries(CASES)) {
  for (const [what, changes, alert] of cases) {
    it(`${alert ?? 'no alert'} fires when ${what}`, async () => {
      const input_series = [...new Map([...HEALTHY, ...changes].map((each) => [each.series, each])).values()];
      const check = {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: '30m',
        exp_samples: alert ? [{ labels: `{alertname="${alert}"}`, value: 1 }] : [],
      };
      const tests = [{ interval: '1m', input_series, promql_expr_test: [check] }];
      const file = write('test.json', { rule_files: [ruleFiles[mode]], tests });
      assert.match(await run('promtool', ['test', 'rules', file]), /SUCCESS/);
    });
  }
}

it('promtool accepts the rules', async () =>
  assert.match(await run('promtool', ['check', 'rules', '--lint-fatal', ...Object.values(ruleFiles)]), /SUCCESS/));

it('every alert has a case above and a heading in the runbook', () => {
  const names = new Set(alerts.map(({ alert }) => alert));
  const tested = Object.values(CASES).flatMap((cases) => cases.flatMap(([, , alert]) => alert ?? []));
  assert.deepEqual(new Set(tested), names);
  assert.deepEqual(new Set(readFileSync('docs/runbook.md', 'utf8').match(/(?<=^## )Volume\w+$/gm)), names);
  for (const { alert, annotations } of alerts) assert.ok(annotations.runbook_url.endsWith(`#${alert.toLowerCase()}`));
});
