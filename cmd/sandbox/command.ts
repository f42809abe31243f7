import { ControlPlane } from '../../pkg/control-plane/control-plane.ts';
import { findPrograms } from '../../pkg/control-plane/programs.ts';
import { aborted } from '../../pkg/time/waiting.ts';
import { connect } from '../connect.ts';
import { boolean, readFlags, type Arguments, type Command, type FlagTable } from '../flags.ts';
import { stopSignal } from '../signals.ts';
import { showExample } from './example.ts';

const FLAGS = {
  once: { describe: 'Exit after the example', parse: boolean, default: 'false' },
} as const satisfies FlagTable;

const CONTROLLERS = '*,pvc-protection,pv-protection,vac-protection,ephemeral-volume';

async function runSandbox(args: Arguments): Promise<number> {
  const { once } = readFlags(FLAGS, args);
  const signal = stopSignal();
  const say = (line = ''): void => void process.stdout.write(`${line}\n`);
  let plane: ControlPlane | undefined;
  try {
    await findPrograms(['etcd', 'kube-apiserver']);
    say('Starting etcd and kube-apiserver on loopback...');
    plane = await ControlPlane.start({ withoutAdmission: ['ServiceAccount', 'TaintNodesByCondition'], signal });
    const { kubeconfig } = plane;
    const flags = [
      `--kubeconfig=${kubeconfig}`,
      `--controllers=${CONTROLLERS}`,
      '--leader-elect=false',
      '--metrics-bind-address=0',
      '--log-format=text',
    ];
    const controllers = plane.launch('controllers', process.execPath, [process.argv[1] ?? '', 'run', ...flags]);
    const { client } = await connect({ kubeconfig });
    await showExample(client.with({ signal }), say, signal);
    if (once) return 0;
    say(
      `\nThe sandbox is up. In another terminal:\n\n  export KUBECONFIG=${kubeconfig}\n  kubectl get pv,pvc\n  tail -f ${controllers.logFile}\n\nCtrl-C stops it.`,
    );
    await aborted(signal);
    return 0;
  } catch (error) {
    if (signal.aborted) return 0;
    throw error;
  } finally {
    await plane?.stop();
  }
}

export const sandbox: Command = {
  usage: 'sandbox',
  describe: 'Run a local control plane with the controllers, and show an example',
  flags: { Sandbox: FLAGS },
  run: runSandbox,
};
