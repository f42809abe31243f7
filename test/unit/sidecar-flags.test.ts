import { expect, test } from '@jest/globals';
import { sidecarOptions, translateSidecarFlags } from '../../cmd/run/sidecar-flags.ts';

test.each([
  [{ controllers: 'expand,csi-attacher' }, '/run/csi', '/run/csi/socket'],
  [{ controllers: 'expand,csi-attacher' }, '/elsewhere', undefined],
  [{ controllers: 'csi-attacher', 'csi-address': '/own' }, '/run/csi', '/own'],
  [{ controllers: 'expand' }, '/run/csi', undefined],
  [{}, '/run/csi', undefined],
])('with %j and the folder %s, the socket is %s', (given, folder, socket) => {
  expect(translateSidecarFlags(given, (path) => path === folder).args['csi-address']).toBe(socket);
});

test('two feature gates are honoured, and the others are named as having no effect', () => {
  const given = { 'feature-gates': 'A=true, VolumeAttributesClass=false,PersistentVolumeClaimUnusedSinceTime=true,' };
  expect(sidecarOptions(given)).toMatchObject({
    resizer: { ignoresAttributesClasses: true },
    claimProtection: { addsUnused: true },
  });
  expect(translateSidecarFlags(given).ignored).toEqual([{ flag: '--feature-gates', why: 'nothing here depends on A' }]);
  expect(() => sidecarOptions({ 'feature-gates': 'VolumeAttributesClass=off' })).toThrow(
    '--feature-gates: VolumeAttributesClass: expected true or false',
  );
});
