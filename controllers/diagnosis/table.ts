import stringWidth from 'string-width';
import { excerpt } from '../../pkg/model/error-text.ts';
import { COLOURS } from './report.ts';

export type Style = keyof typeof COLOURS;

/** Text that is safe to print, and the number of terminal columns that it takes. */
export interface Cell {
  readonly text: string;
  readonly width: number;
  readonly style: Style | undefined;
}

export interface Column {
  /** The heading, and then a cell for each row. */
  readonly cells: readonly Cell[];
  readonly alignsRight?: boolean;
  /** If set, its text may lose its middle, for the table to fit. Columns that are cut get room in proportion to this. */
  readonly share?: number;
}

/** Room for a namespace and a name. Longer text comes from a field that no API checks, and would widen every row. */
const MAX_CELL_BYTES = 320;
const GAP = '  ';
const ASCII = /^[ -~]*$/;

const widthOf = (text: string): number => (ASCII.test(text) ? text.length : stringWidth(text));

export function cell(given: string, style?: Style): Cell {
  const text = given.length <= MAX_CELL_BYTES && ASCII.test(given) ? given : excerpt(given, MAX_CELL_BYTES);
  return { text, width: widthOf(text), style };
}

export const paint = ({ text, style }: Pick<Cell, 'text' | 'style'>, coloured: boolean): string =>
  coloured && style && text ? `\x1b[${COLOURS[style]}m${text}\x1b[0m` : text;

let segmenter: Intl.Segmenter | undefined;

/** What a reader takes for single characters, so that a cut splits no emoji and parts no letter from its accent. */
const charactersOf = (text: string): string[] =>
  ASCII.test(text) ? text.split('') : Array.from((segmenter ??= new Intl.Segmenter()).segment(text), (s) => s.segment);

function leading(characters: readonly string[], width: number): string[] {
  let room = width;
  return characters.filter((character) => (room -= widthOf(character)) >= 0);
}

/** Cuts out the middle, because the names of a set's claims differ only at the end. */
export function shortened(whole: Cell, width: number): Cell {
  if (whole.width <= width) return whole;
  const characters = charactersOf(whole.text);
  const tail = leading(characters.toReversed(), Math.floor((width - 1) * 0.4)).reverse();
  const text = [...leading(characters, width - 1 - widthOf(tail.join(''))), '…', ...tail].join('');
  return { ...whole, text, width: widthOf(text) };
}

/** Each column's width, with the widest shrunk until the table fits or those are down to `least`. */
export function fit(columns: readonly Column[], room: number, least: number): { widths: number[]; fits: boolean } {
  const natural = columns.map(({ cells }) => cells.reduce((most, { width }) => Math.max(most, width), 0));
  for (let cap = Math.max(1, ...natural); ; cap--) {
    const widths = columns.map(({ share = Infinity, cells: [heading] }, index) =>
      Math.min(natural[index] ?? 0, Math.max(Math.floor(cap * share), heading?.width ?? 0)),
    );
    const fits = widths.reduce((sum, width) => sum + width + GAP.length, -GAP.length) <= room;
    if (fits || cap <= least) return { widths, fits };
  }
}

/** The line of headings, and then one for each row. */
export function tableLines(columns: readonly Column[], widths: readonly number[], coloured: boolean): string[] {
  return (columns[0]?.cells ?? []).map((_, row) =>
    columns
      .map(({ cells, alignsRight }, index) => {
        const width = widths[index] ?? 0;
        const shown = shortened(cells[row] as Cell, width);
        const padding = ' '.repeat(width - shown.width);
        return alignsRight ? padding + paint(shown, coloured) : paint(shown, coloured) + padding;
      })
      .join(GAP)
      .trimEnd(),
  );
}
