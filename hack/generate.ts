import { writeFileSync } from 'node:fs';
import { CHART_DATA, CHART_DATA_FILE } from './chart-data.ts';

writeFileSync(CHART_DATA_FILE, `${JSON.stringify(CHART_DATA, undefined, 2)}\n`);
