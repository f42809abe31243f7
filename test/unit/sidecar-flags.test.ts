import { expect, test } from '@jest/globals';
import { translateSidecarFlags } from '../../cmd/run/sidecar-flags.ts';
import { csiResizer } from '../../controllers/csi-resizer/registration.ts';
import { GATES } from '../../pkg/flags/feature-gates.ts';
import { readFlags } from '../../pkg/flags/flags.ts';

test.each([
  [{ controllers: 'expand,csi-attacher' }, '/run/csi', '/run/csi/socket'],
  [{ controllers: 'expand,csi-attacher' }, '/elsewhere', undefined],
  [{ controllers: 'csi-attacher', 'csi-address': '/own' }, '/run/csi', '/own'],
  [{ controllers: 'expand' }, '/run/csi', undefined],
  [{}, '/run/csi', undefined],
])('with %j and the folder %s, the socket is %s', (given, folder, socket) => {
  expect(translateSidecarFlags(given, (path) => path === folder).args['csi-address']).toBe(socket);
});

test('two feature gates are honoured, and the others are named as having no effect', async () => {
  const given = { 'feature-gates': 'A=true, VolumeAttributesClass=false,PersistentVolumeClaimUnusedSinceTime=true,' };
  expect(readFlags(GATES, given)['feature-gates'].set).toEqual({
    VolumeAttributesClass: false,
    PersistentVolumeClaimUnusedSinceTime: true,
  });
  const driver = { name: 'd', capabilities: { controller: new Set(['MODIFY_VOLUME']) } };
  const watched = async (args) => (await csiResizer.load(args))(driver).watches.map(({ resource }) => resource.plural);
  expect(await watched({})).toContain('volumeattributesclasses');
  expect(await watched(given)).not.toContain('volumeattributesclasses');
  expect(translateSidecarFlags(given).ignored).toEqual([{ flag: '--feature-gates', why: 'nothing here depends on A' }]);
  expect(() => translateSidecarFlags({ 'feature-gates': 'VolumeAttributesClass=off' })).toThrow(
    '--feature-gates: VolumeAttributesClass: expected true or false',
  );
});
