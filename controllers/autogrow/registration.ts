import { positiveDuration, readFlags, text, UsageError, type FlagTable } from '../../pkg/flags/flags.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import type { Registration } from '../registration.ts';

/** The URL is never quoted, since it may hold a password. */
function httpUrl(given: string): URL {
  const url = URL.parse(given);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') throw new Error('expected an http or https URL');
  return url;
}

function labelMatchers(given: string): string {
  const matchers = given.trim().replace(/^\{(.*)\}$/, '$1');
  if (/^(\s*\w+\s*(=|!=|=~|!~)\s*"([^"\\]|\\.)*"\s*(,|$))+$/.test(matchers)) return matchers;
  throw new Error(`expected label matchers such as cluster="prod", got ${JSON.stringify(given)}`);
}

const FLAGS = {
  'usage-interval': { describe: 'How often to read how full the volumes are', parse: positiveDuration, default: '1m' },
  'kubelet-certificate-authority': {
    describe: "A PEM file of the authorities that sign the kubelets' serving certificates",
    more: "It is read again each round. Without it, the API server's authority is used. A kubelet that cannot be verified is sent nothing",
    parse: text,
  },
  'prometheus-url': { describe: 'Read usage from this Prometheus, and not from the kubelets', parse: httpUrl },
  'prometheus-selector': {
    describe: 'Label matchers for the series of this cluster, such as cluster="prod"',
    more: 'Needed where one Prometheus holds several clusters',
    parse: labelMatchers,
  },
  'prometheus-bearer-token-file': { describe: 'A file with a token to send to Prometheus', parse: text },
} as const satisfies FlagTable;

export const autogrow: Registration = {
  name: 'autogrow',
  summary: 'Grows a claim that has a `grow-limit` before its volume is full',
  needs: 'api',
  flags: FLAGS,
  rights: {
    persistentvolumeclaims: ['list', 'watch', 'get', 'patch'],
    persistentvolumes: ['list', 'watch'],
    'storageclasses.storage.k8s.io': ['list', 'watch'],
    pods: ['list', 'watch'],
    nodes: ['list', 'watch'],
    'nodes/stats': ['get'],
    events: ['create', 'patch'],
  },
  values: {
    usageInterval: {
      describe: 'How often to read how full the volumes are. If empty, 1m.',
      default: '',
      schema: { type: 'string', pattern: '^([0-9]+(\\.[0-9]+)?(ms|s|m|h))*$' },
      flag: 'usage-interval',
    },
    kubeletCertificateAuthority: {
      describe:
        "The PEM certificates of the authorities that sign the kubelets' serving certificates, if the cluster's own does not. Give it with --set-file; see docs/guides/grow-a-full-volume.md.",
      default: '',
      schema: { type: 'string', pattern: '^$|-----BEGIN CERTIFICATE-----', not: { pattern: 'PRIVATE KEY' } },
      flag: 'kubelet-certificate-authority',
      asFile: true,
    },
    prometheusUrl: {
      describe: 'Read usage from this Prometheus, and not from the kubelets.',
      default: '',
      schema: { type: 'string', pattern: '^(https?://.+)?$' },
      flag: 'prometheus-url',
    },
    prometheusSelector: {
      describe: 'Where that Prometheus holds several clusters, the label matchers of this one, such as cluster="prod".',
      default: '',
      schema: { type: 'string' },
      flag: 'prometheus-selector',
    },
  },
  explainer: () => import('./explain.ts'),
  async load(args) {
    const flags = readFlags(FLAGS, args);
    const { 'prometheus-url': url, 'prometheus-selector': selector, 'prometheus-bearer-token-file': tokenFile } = flags;
    if (!url && (selector ?? tokenFile))
      throw new UsageError('--prometheus-selector and --prometheus-bearer-token-file need --prometheus-url');
    const kubeletAuthorityFile = flags['kubelet-certificate-authority'];
    const { readAuthority } = await import('../../pkg/usage/kubelet.ts');
    try {
      if (kubeletAuthorityFile) readAuthority(kubeletAuthorityFile);
    } catch (cause) {
      throw new UsageError(`--kubelet-certificate-authority: ${messageOf(cause)}`, { cause });
    }
    const prometheus = url && { url, selector, tokenFile };
    return (await import('./controller.ts')).autogrow({
      intervalMs: flags['usage-interval'],
      kubeletAuthorityFile,
      prometheus,
    });
  },
};
