import { readFileSync } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import yaml from 'js-yaml';

// The library's typings leave out this export.
const { types: BUILT_IN_TYPES } = yaml as unknown as {
  types: Record<'null' | 'bool' | 'int' | 'float' | 'merge', yaml.Type>;
};

const scalar = (name: string, pattern: RegExp, construct: (text: string) => unknown): yaml.Type =>
  new yaml.Type(`!${name}`, { kind: 'scalar', resolve: (text: string) => pattern.test(text), construct });

/** Scalars as kubectl reads them: `0644` is octal, `yes` and `off` are booleans, and a date is text. */
const KUBERNETES_SCHEMA = yaml.FAILSAFE_SCHEMA.extend({
  implicit: [
    scalar('octal', /^0[0-7]+$/, (text) => parseInt(text, 8)),
    scalar('switch', /^(yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$/, (text) => /^(yes|on)$/i.test(text)),
    ...(['null', 'bool', 'int', 'float', 'merge'] as const).map((name) => BUILT_IN_TYPES[name]),
  ],
});

/** Reads a file that a person saved. It is UTF-8 unless a byte-order mark says otherwise, as Windows PowerShell's does. */
export const readTextFile = (path: string): string => legacyHookDecode(readFileSync(path));

/** The first document of a YAML or JSON file that is not empty. A syntax error gives its line and never quotes the file. */
export function readYamlFile(path: string): unknown {
  const text = readTextFile(path);
  let line: number;
  try {
    return yaml
      .loadAll(text, null, { json: true, schema: KUBERNETES_SCHEMA })
      .find((document) => document !== null && document !== undefined);
  } catch (error) {
    if (!(error instanceof yaml.YAMLException)) throw error;
    line = error.mark.line + 1;
  }
  throw new Error(`line ${line} is not valid YAML`);
}
