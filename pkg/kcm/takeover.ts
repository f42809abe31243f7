import type { Controller } from '../runtime/controller.ts';
import { Claim } from './claim.ts';
import { hasUpstream } from './names.ts';
import { OtherInstallation } from './other-installation.ts';

export interface SoleWriterOptions {
  /** Of the controllers' Leases. */
  readonly namespace: string;
  readonly leaderElect: boolean;
  /** Set in a takeover, where only the chart's admission policies stop the built-in controllers. */
  readonly claimDurationMs: number | undefined;
}

/** The same controller, which waits while another installation or its built-in counterpart may write. */
export function asSoleWriter(controller: Controller, options: SoleWriterOptions): Controller {
  const { name, leaseName } = controller;
  const { namespace, leaderElect, claimDurationMs: durationMs } = options;
  // Two of a controller that replaces nothing do no harm, and a companion writes only while its host does.
  if (!hasUpstream(name)) return controller;
  const preconditions = leaderElect ? [new OtherInstallation(leaseName, namespace)] : [];
  if (durationMs === undefined) return { ...controller, preconditions };
  // The claim comes last: a controller that something else blocks must not shut its counterpart out.
  const claim = new Claim({ controller: name, namespace, durationMs });
  return { ...controller, preconditions: [...preconditions, claim], standsDown: true };
}
