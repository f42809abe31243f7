import { exec } from 'node:child_process';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { jest } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';
import { attachingScenarios } from './explain/attaching.ts';
import { auditingScenarios } from './explain/auditing.ts';
import { bindingScenarios } from './explain/binding.ts';
import { changingScenarios } from './explain/changing.ts';
import { commandLineScenarios } from './explain/command-line.ts';
import { explainer } from './explain/scenes.ts';

// A scenario starts the command up to seven times, while a dozen others do the same.
jest.setTimeout(400_000);

// A dry run leaves each scene as it is, and shows which reasons the controllers themselves give.
const suite = useCluster({ flags: ['--dry-run'] });

const tools = {
  suite,
  scenario: suite.scenario,
  ...explainer(suite),
  gauged: (reason) =>
    eventually(`the gauge shows ${reason}`, () => suite.controllers.metric('volume_controllers_waiting', { reason })),
  /** Runs a remedy as an operator would: in a shell, with the real kubectl. */
  async follow({ remedy }) {
    const { kubectl } = await findPrograms(['kubectl']);
    const { kubeconfig, folder } = suite.cluster.plane;
    await promisify(exec)(remedy, { env: { PATH: dirname(kubectl), KUBECONFIG: kubeconfig, HOME: folder } });
  },
};

for (const add of [auditingScenarios, commandLineScenarios, changingScenarios, attachingScenarios, bindingScenarios])
  add(tools);
