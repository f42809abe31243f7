// The files, and parts of files, that follow from the source. `npm run generate` writes them, and a unit test checks them.
import { readFileSync } from 'node:fs';
import manifest from '../package.json' with { type: 'json' };
import { ALERTS, REASONS, traitsOf, type Reason } from '../pkg/model/reasons.ts';
import { CHART_CONTROLLERS, withFlagDocs, withSchema, withValues } from './from-registry.ts';

const CHART = 'charts/volume-controllers';
const reasons = Object.keys(REASONS) as Reason[];

const CHART_DATA = {
  alertReasons: Object.fromEntries(
    ALERTS.map((alert) => [alert, reasons.filter((reason) => traitsOf(reason).alerts?.includes(alert))]),
  ),
};

/** What comes before our version: in Chart.yaml, in the lock file, in an image's name, and in a package's. */
const BEFORE_VERSION = [
  /^(?:version|appVersion): /,
  /"name": "volume-controllers",\s+"version": "/,
  /(?:\$IMAGE|\/volume-controllers):/,
  /volume-controllers-(?=[\w.-]+\.tgz)/,
];
const VERSION = new RegExp(
  `(${BEFORE_VERSION.map(({ source }) => source).join('|')})\\d+\\.\\d+\\.\\d+(?:-[a-z]+\\.\\d+)?`,
  'gm',
);
const withVersion = (text: string): string => text.replace(VERSION, (_, before: string) => before + manifest.version);

const REWRITES: Readonly<Record<string, (text: string) => string>> = {
  [`${CHART}/files/generated.json`]: () => `${JSON.stringify(CHART_DATA, undefined, 2)}\n`,
  [`${CHART}/files/controllers.yaml`]: () => CHART_CONTROLLERS,
  [`${CHART}/values.yaml`]: withValues,
  [`${CHART}/values.schema.json`]: withSchema,
  'docs/flags.md': withFlagDocs,
  [`${CHART}/Chart.yaml`]: withVersion,
  'package-lock.json': withVersion,
  'deploy/static-pod.yaml': withVersion,
  'README.md': withVersion,
  'docs/guides/install.md': withVersion,
  'docs/guides/csi.md': withVersion,
};

export const GENERATED = Object.entries(REWRITES).map(([path, rewrite]) => {
  const file = new URL(`../${path}`, import.meta.url);
  const actual = readFileSync(file, 'utf8');
  return { path, file, actual, wanted: rewrite(actual) };
});
