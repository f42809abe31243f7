import { readFileSync } from 'node:fs';
import yaml from 'js-yaml';

/** Reads a file that a person saved: UTF-8, or UTF-16 as Windows PowerShell writes it, with or without a BOM. */
export function readTextFile(path: string): string {
  const bytes = readFileSync(path);
  if (bytes[0] === 0xfe && bytes[1] === 0xff) bytes.swap16();
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes);
}

/** The first document of a YAML or JSON file that is not empty. A syntax error gives its line and never quotes the file. */
export function readYamlFile(path: string): unknown {
  const text = readTextFile(path);
  let line: number;
  try {
    return yaml.loadAll(text, null, { json: true }).find((document) => document !== null && document !== undefined);
  } catch (error) {
    if (!(error instanceof yaml.YAMLException)) throw error;
    line = error.mark.line + 1;
  }
  throw new Error(`line ${line} is not valid YAML`);
}
