import winston from 'winston';
import { printable } from '../model/error-text.ts';

export const LOG_LEVELS = ['error', 'warn', 'info', 'debug'] as const;
export const LOG_FORMATS = ['json', 'text'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
export type LogFormat = (typeof LOG_FORMATS)[number];

/** Fields are scalars, so that no request, reply or Secret can be logged whole by accident. */
export type LogFields = Readonly<Record<string, string | number | boolean | undefined>>;

export interface Logger extends Record<LogLevel, (message: string, fields?: LogFields) => void> {
  /** A logger that adds these fields to every line. */
  with(fields: LogFields): Logger;
}

const LINE = Symbol.for('message');

function textLine(entry: object): string {
  const { time, level, message, ...fields } = entry as LogFields;
  const pairs = Object.entries(fields).flatMap(([key, value]) => {
    if (value === undefined) return [];
    return `${key}=${/^[\w./:@^-]+$/.test(String(value)) ? String(value) : JSON.stringify(value)}`;
  });
  return printable([time, String(level).toUpperCase().padEnd(5), message, ...pairs].join(' '));
}

export function createLogger(options: { level: LogLevel; format: LogFormat; stream?: NodeJS.WritableStream }): Logger {
  const render: (entry: object) => string = options.format === 'json' ? JSON.stringify : textLine;
  const sink = winston.createLogger({
    level: options.level,
    format: winston.format((entry) => Object.assign(entry, { [LINE]: render(entry) }))(),
  });
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- winston types this class as an interface
  sink.add(new winston.transports.Stream({ stream: options.stream ?? process.stderr }));
  const make = (bound: LogFields): Logger => {
    // winston spends microseconds on a call even when its level is off.
    const at = (level: LogLevel): Logger[LogLevel] =>
      LOG_LEVELS.indexOf(level) > LOG_LEVELS.indexOf(options.level)
        ? () => undefined
        : (message, fields) => void sink.log({ time: new Date().toISOString(), level, message, ...bound, ...fields });
    return {
      error: at('error'),
      warn: at('warn'),
      info: at('info'),
      debug: at('debug'),
      with: (fields) => make({ ...bound, ...fields }),
    };
  };
  return make({});
}
