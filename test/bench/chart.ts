// Draws docs/performance.svg from the first table of docs/performance.md, so that each figure is written only once.
import { readFileSync, writeFileSync } from 'node:fs';

const doc = (name) => new URL(`../../docs/${name}`, import.meta.url);
const [LABELS, SCALE, BAR, ROW, TOP] = [340, 260, 12, 32, 54];
/** Keeps a figure readable where the dashed line runs behind it. */
const HALO = 'stroke="white" stroke-width="4" paint-order="stroke"';
const COLOURS = ['#2a6fb0', '#c9601b'];

const [table] = /^\|.*(\n\|.*)*/m.exec(readFileSync(doc('performance.md'), 'utf8'));
const [header, , ...lines] = table.split('\n').map((line) =>
  line
    .split('|')
    .slice(1, -1)
    .map((cell) => cell.trim().replace(/[*`]/g, '')),
);
/** One for each version of Kubernetes. */
const series = header.flatMap((title, column) => (title.startsWith('Ratio on ') ? { title, column } : []));
const rows = lines
  .map((cells) => ({ label: cells[0], ratios: series.map(({ column }) => Number.parseFloat(cells[column])) }))
  .filter(({ ratios }) => ratios.some(Number.isFinite));
const longest = Math.max(1.2, ...rows.flatMap(({ ratios }) => ratios.filter(Number.isFinite)));
const [width, height] = [Math.ceil(LABELS + SCALE * longest + 60), TOP + ROW * rows.length + 10];

function bar(ratio, y, colour) {
  const length = Math.max(1, Math.round(SCALE * ratio));
  return [
    `<rect x="${LABELS}" y="${y}" width="${length}" height="${BAR}" fill="${colour}"/>`,
    `<text x="${LABELS + length + 6}" y="${y + 10}" font-size="11" ${HALO}>${ratio}</text>`,
  ];
}

const svg = [
  `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="13">`,
  '<rect width="100%" height="100%" fill="white"/>',
  ...series.flatMap(({ title }, index) => [
    `<rect x="${LABELS + 130 * index}" y="8" width="${BAR}" height="${BAR}" fill="${COLOURS[index]}"/>`,
    `<text x="${LABELS + 130 * index + 18}" y="19">${title}</text>`,
  ]),
  `<path d="M${LABELS + SCALE} ${TOP - 8}V${height - 8}" stroke="#555" stroke-dasharray="4"/>`,
  `<text x="${LABELS + SCALE}" y="${TOP - 14}" text-anchor="middle">kube-controller-manager = 1</text>`,
  ...rows.flatMap(({ label, ratios }, row) => [
    `<text x="${LABELS - 8}" y="${TOP + ROW * row + 17}" text-anchor="end">${label}</text>`,
    ...ratios.flatMap((ratio, index) =>
      Number.isFinite(ratio) ? bar(ratio, TOP + ROW * row + (BAR + 1) * index, COLOURS[index]) : [],
    ),
  ]),
  '</svg>',
];
writeFileSync(doc('performance.svg'), `${svg.join('\n')}\n`);
