import assert from 'node:assert/strict';
import { it } from 'node:test';
import { ofKind, render } from '../render.ts';

const PEM = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n';
const withAutogrow = (autogrow, more) => render({ mode: 'add-on', controllers: { autogrow }, ...more });
const ofAutogrow = (objects, kind) => ofKind(objects, kind).find(({ metadata }) => metadata.name.endsWith('-autogrow'));

it("mounts the kubelets' authorities where the flag names them, and refuses a private key", async () => {
  const objects = await withAutogrow({ kubeletCertificateAuthority: PEM, prometheusSelector: 'cluster="a"' });
  const { volumes, containers } = ofAutogrow(objects, 'Deployment').spec.template.spec;
  const [{ args, volumeMounts }] = containers;
  const { metadata, data } = ofAutogrow(objects, 'ConfigMap');
  const [[file, text]] = Object.entries(data);
  assert.deepEqual([volumes[0].configMap.name, text], [metadata.name, PEM]);
  assert.ok(args.includes(`--kubelet-certificate-authority=${volumeMounts[0].mountPath}/${file}`));
  assert.ok(args.includes('--prometheus-selector=cluster="a"'));
  await assert.rejects(withAutogrow({ kubeletCertificateAuthority: `${PEM}-----BEGIN EC PRIVATE KEY-----` }));
});

it('lets autogrow read the stats of nodes, in a dry run too, and nobody proxy to them', async () => {
  for (const enabled of [false, true]) {
    const resources = ofKind(await withAutogrow({}, { dryRun: { enabled } }), 'ClusterRole')
      .flatMap(({ rules }) => rules)
      .flatMap((rule) => rule.resources ?? []);
    assert.deepEqual(
      resources.filter((name) => name.startsWith('nodes/')),
      ['nodes/stats'],
    );
  }
});

it("opens egress to its source of usage for autogrow's pods alone", async () => {
  for (const [autogrow, networkPolicy, ports] of [
    [{}, {}, [10250]],
    [{ prometheusUrl: 'http://prometheus.monitoring:8481/select' }, {}, [9090, 8481]],
    [{ prometheusUrl: 'https://prometheus.example.com' }, {}, [9090, 443]],
    [{}, { usagePorts: [10350] }, [10350]],
  ]) {
    const objects = await withAutogrow(autogrow, { networkPolicy: { enabled: true, ...networkPolicy } });
    const { podSelector, egress } = ofAutogrow(objects, 'NetworkPolicy').spec;
    assert.deepEqual(podSelector, ofAutogrow(objects, 'Deployment').spec.selector);
    assert.deepEqual(
      egress[0].ports.map(({ port }) => port),
      ports,
    );
  }
});
