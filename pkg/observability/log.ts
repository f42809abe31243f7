import winston from 'winston';
import { excerpt, printable } from '../model/error-text.ts';

export const LOG_LEVELS = ['error', 'warn', 'info', 'debug'] as const;
export const LOG_FORMATS = ['json', 'text'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
export type LogFormat = (typeof LOG_FORMATS)[number];

/** Fields are scalars, so that no request, reply or Secret can be logged whole by accident. */
export type LogFields = Readonly<Record<string, string | number | boolean | undefined>>;

/** The part of a winston logger that the program uses. */
export interface Logger extends Record<LogLevel, (message: string, fields?: LogFields) => void> {
  /** A logger that adds these fields to every line. */
  child(fields: LogFields): Logger;
}

export interface LogOptions {
  readonly level: LogLevel;
  readonly format: LogFormat;
  readonly stream?: NodeJS.WritableStream & { readonly writableLength: number };
  readonly onDrop?: () => void;
}

const MAX_FIELD_BYTES = 4096;
const MAX_UNREAD_BYTES = 4 * 2 ** 20;
const { combine, json, printf } = winston.format;

/** Puts the time first, and cuts fields short: many quote what a tenant or a driver wrote. */
const shape = winston.format(({ level, message, ...fields }) => {
  for (const [key, value] of Object.entries(fields))
    if (typeof value === 'string' && value.length > MAX_FIELD_BYTES) fields[key] = excerpt(value, MAX_FIELD_BYTES);
  return { time: new Date().toISOString(), level, message, ...fields };
});

const text = printf((entry) => {
  const { time, level, message, ...fields } = entry as LogFields;
  const pairs = Object.entries(fields).flatMap(([key, value]) => {
    if (value === undefined) return [];
    return `${key}=${/^[\w./:@^-]+$/.test(String(value)) ? String(value) : JSON.stringify(value)}`;
  });
  return printable([time, String(level).toUpperCase().padEnd(5), message, ...pairs].join(' '));
});

/** winston sends every line through its streams before it looks at the level, so the level is checked here. */
function withFields(logger: winston.Logger, common: LogFields): Logger {
  const at = (level: LogLevel): Logger[LogLevel] =>
    logger.isLevelEnabled(level)
      ? (message, fields) => void logger.log({ ...common, ...fields, level, message })
      : () => undefined;
  return {
    error: at('error'),
    warn: at('warn'),
    info: at('info'),
    debug: at('debug'),
    child: (fields) => withFields(logger, { ...common, ...fields }),
  };
}

export function createLogger({ level, format, stream = process.stderr, onDrop }: LogOptions): Logger {
  // If nobody reads the stream, lines would pile up in memory until the process is killed.
  const unlessBlocked = winston.format((entry) => {
    if (stream.writableLength < MAX_UNREAD_BYTES) return entry;
    onDrop?.();
    return false;
  });
  const line = combine(unlessBlocked(), shape(), format === 'json' ? json({ deterministic: false }) : text);
  const logger = winston.createLogger({
    level,
    levels: Object.fromEntries(LOG_LEVELS.map((name, severity) => [name, severity])),
    format: line,
    // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- winston types this class as an interface
    transports: [new winston.transports.Stream({ stream })],
  });
  return withFields(logger, {});
}
