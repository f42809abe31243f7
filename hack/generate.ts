import { writeFileSync } from 'node:fs';
import { GENERATED } from './generated.ts';

for (const { file, actual, wanted } of GENERATED) if (actual !== wanted) writeFileSync(file, wanted);
