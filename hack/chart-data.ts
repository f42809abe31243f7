// What the chart needs to know of the source. `npm run generate` writes it, and a unit test keeps it current.
import { UPSTREAM_NAMES } from '../pkg/kcm/names.ts';
import { ALERTS, REASONS, traitsOf, type Reason } from '../pkg/model/reasons.ts';

const reasons = Object.keys(REASONS) as Reason[];

export const CHART_DATA_FILE = new URL('../charts/volume-controllers/files/generated.json', import.meta.url);

export const CHART_DATA = {
  upstreamNames: Object.fromEntries(Object.entries(UPSTREAM_NAMES).map(([ours, [theirs]]) => [ours, theirs])),
  alertReasons: Object.fromEntries(
    ALERTS.map((alert) => [alert, reasons.filter((reason) => traitsOf(reason).alerts?.includes(alert))]),
  ),
};
