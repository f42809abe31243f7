import { fromJSON, type PackageDefinition } from '@grpc/proto-loader';

/** A field's number and type. `T[]` is a repeated field, and `map` is a map of strings. */
type Field = readonly [id: number, type: string];

export interface Schema {
  readonly messages: Readonly<Record<string, Readonly<Record<string, Field>>>>;
  /** Each enum's names, numbered from 0. */
  readonly enums?: Readonly<Record<string, readonly string[]>>;
  /** Method `M` takes message `MRequest` and returns `MResponse`. One that `messages` lacks has no fields. */
  readonly services: Readonly<Record<string, readonly string[]>>;
}

const mapValues = <T, U>(table: Readonly<Record<string, T>>, change: (value: T) => U): Record<string, U> =>
  Object.fromEntries(Object.entries(table).map(([name, value]) => [name, change(value)]));

function fieldOf([id, type]: Field): object {
  if (type === 'map') return { id, keyType: 'string', type: 'string' };
  return type.endsWith('[]') ? { id, rule: 'repeated', type: type.slice(0, -2) } : { id, type };
}

/** Compiles a protobuf package. A decoded message has only the fields that were sent, with 64-bit numbers as text. */
export function compile(packageName: string, { messages, enums = {}, services }: Schema): PackageDefinition {
  const empty = Object.values(services)
    .flat()
    .flatMap((method) => [`${method}Request`, `${method}Response`])
    .map((name) => [name, {}] as const);
  const nested = {
    ...mapValues({ ...Object.fromEntries(empty), ...messages }, (fields) => ({ fields: mapValues(fields, fieldOf) })),
    ...mapValues(enums, (names) => ({ values: Object.fromEntries(names.map((name, number) => [name, number])) })),
    ...mapValues(services, (methods) => ({
      methods: Object.fromEntries(
        methods.map((name) => [name, { requestType: `${name}Request`, responseType: `${name}Response` }]),
      ),
    })),
  };
  const root = packageName.split('.').reduceRight<object>((inner, name) => ({ nested: { [name]: inner } }), { nested });
  return fromJSON(root, { longs: String, enums: String });
}
