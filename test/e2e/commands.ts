export const CHART = 'charts/volume-controllers';
/** The name of the release and of its namespace. */
export const RELEASE = 'volume-controllers';

/** What the end-to-end test runs, and what the README and docs/install.md must show. */
export const COMMANDS = {
  build: 'buildah build --tag "$IMAGE:0.1.0" .',
  push: 'buildah push "$IMAGE:0.1.0"',
  install: `helm install ${RELEASE} ${CHART} --namespace ${RELEASE} --create-namespace --set image.repository="$IMAGE" --wait`,
  test: `helm test ${RELEASE} --namespace ${RELEASE}`,
};
