import manifest from '../../package.json' with { type: 'json' };

export const CHART = 'charts/volume-controllers';
/** The name of the release and of its namespace. */
export const RELEASE = 'volume-controllers';

/** What the end-to-end test runs, and what the README and docs/guides/install.md must show. */
export const COMMANDS = {
  build: `buildah build --tag "$IMAGE:${manifest.version}" .`,
  push: `buildah push "$IMAGE:${manifest.version}"`,
  install: `helm install ${RELEASE} ${CHART} --namespace ${RELEASE} --create-namespace --set image.repository="$IMAGE" --wait`,
  test: `helm test ${RELEASE} --namespace ${RELEASE}`,
};
