import { jest } from '@jest/globals';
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
};

for (const add of [auditingScenarios, commandLineScenarios, changingScenarios, attachingScenarios, bindingScenarios])
  add(tools);
