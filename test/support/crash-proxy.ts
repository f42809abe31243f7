import { forward, startGateway } from './proxy.ts';
import { eventually } from './wait.ts';

/**
 * Crashes a process between a write and its reply. `start` runs it with the given `--kubeconfig` flag. Its first write
 * that succeeds is stored, no later one is, and it is killed before it learns the outcome. Events and Leases pass freely.
 */
export async function crashAfterWrite({ plane }, start) {
  let written = false;
  let turn = Promise.resolve();
  const send = (reply, pass) =>
    new Promise((answered) => {
      if (written || reply.destroyed) return answered();
      reply.on('close', answered);
      pass((answer) => {
        written ||= answer.statusCode < 300;
        if (written) answer.resume();
        else forward(answer, reply);
        answered();
      });
    });
  const gateway = await startGateway(plane, {
    intercept({ method, path }, reply, pass) {
      if (method === 'GET' || /\/(events|leases|selfsubjectaccessreviews)/.test(path)) return false;
      // One write at a time, or a second could be stored before the first has its answer.
      turn = turn.then(() => send(reply, pass));
      return true;
    },
  });
  try {
    const child = await start(gateway.flag);
    await eventually('the process has written', () => written, 120);
    await child.stop('SIGKILL');
  } finally {
    gateway.close();
  }
}
