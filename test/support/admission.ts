import { eventually } from './wait.ts';

/** Resolves when the server refuses `attempt`, which a policy makes it do for objects that fail `expression`. */
export async function refuse(w, resource, expression, attempt, operations = ['UPDATE']) {
  const resourceRules = [{ apiGroups: ['*'], apiVersions: ['*'], operations, resources: [resource].flat() }];
  const spec = { matchConstraints: { resourceRules }, validations: [{ expression, message: 'not this one' }] };
  const metadata = { name: w.id };
  await w.api.create({ kind: 'ValidatingAdmissionPolicy', metadata, spec });
  await w.api.create({
    kind: 'ValidatingAdmissionPolicyBinding',
    metadata,
    spec: { policyName: w.id, validationActions: ['Deny'] },
  });
  await eventually('the policy is in force', () =>
    attempt().then(
      () => false,
      ({ status }) => status === 422,
    ),
  );
}

/** For `refuse`: true unless the object meets the condition and has the annotation. */
export const lacksAnnotation = (condition, annotation) =>
  `!(${condition}) || !has(object.metadata.annotations) || !('${annotation}' in object.metadata.annotations)`;
