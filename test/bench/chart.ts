// Draws docs/performance.svg from the first table of docs/performance.md, so that each figure is written only once.
import { readFileSync, writeFileSync } from 'node:fs';

const doc = (name) => new URL(`../../docs/${name}`, import.meta.url);
const [LABELS, SCALE, ROW, TOP] = [340, 300, 24, 34];

const [table] = /^\|.*(\n\|.*)*/m.exec(readFileSync(doc('performance.md'), 'utf8'));
const rows = table
  .split('\n')
  .slice(2)
  .map((line) => {
    const cells = line
      .split('|')
      .slice(1, -1)
      .map((cell) => cell.trim().replace(/[*`]/g, ''));
    return { label: cells[0], ratio: Number(cells.at(-1)) };
  });
const width = Math.ceil(LABELS + SCALE * Math.max(1.2, ...rows.map(({ ratio }) => ratio)) + 60);
const height = TOP + ROW * rows.length + 10;

const bars = rows.flatMap(({ label, ratio }, index) => {
  const [y, length] = [TOP + ROW * index, Math.max(1, Math.round(SCALE * ratio))];
  return [
    `<text x="${LABELS - 8}" y="${y + 13}" text-anchor="end">${label}</text>`,
    `<rect x="${LABELS}" y="${y}" width="${length}" height="17" fill="${ratio > 1 ? '#c9601b' : '#2a6fb0'}"/>`,
    `<text x="${LABELS + length + 6}" y="${y + 13}">${ratio}</text>`,
  ];
});
const svg = [
  `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="13">`,
  '<rect width="100%" height="100%" fill="white"/>',
  `<path d="M${LABELS + SCALE} ${TOP - 8}V${height - 8}" stroke="#555" stroke-dasharray="4"/>`,
  `<text x="${LABELS + SCALE}" y="18" text-anchor="middle">kube-controller-manager = 1</text>`,
  ...bars,
  '</svg>',
];
writeFileSync(doc('performance.svg'), `${svg.join('\n')}\n`);
