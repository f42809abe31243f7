import { keyOf } from '../../pkg/model/meta.ts';
import { refId, severityOf, someOf, worstFirst, type Finding } from '../../pkg/findings/finding.ts';

/** Makes one finding of those that have one reason and one cause: a dead node, and not each of its pods. */
export function groupByCause(findings: readonly Finding[]): Finding[] {
  const groups = new Map<string | Finding, Finding[]>();
  for (const finding of worstFirst(findings)) {
    const { reason, cause, actor } = finding;
    const key = cause ? [reason, severityOf(finding), refId(cause), actor].join(' ') : finding;
    const group = groups.get(key) ?? [];
    group.push(finding);
    groups.set(key, group);
  }
  return [...groups.values()].flatMap((group) => {
    const [oldest] = group;
    const affected = [...new Map(group.map(({ object }) => [refId(object), object])).values()];
    if (!oldest || affected.length < 2) return group;
    const names = affected.map((object) => `${object.kind} ${keyOf(object)}`);
    const deadline = group.reduce((soonest, each) => Math.min(soonest, each.deadline ?? Infinity), Infinity);
    return {
      ...oldest,
      object: oldest.cause?.kind === 'node' ? oldest.cause : oldest.object,
      message: `${affected.length} objects have this cause: ${someOf(names)}. For the first: ${oldest.message}`,
      deadline: Number.isFinite(deadline) ? deadline : undefined,
      affected,
    };
  });
}
