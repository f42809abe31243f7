import type { Obstacle } from './error-class.ts';
import { refOf, type Advice } from './finding.ts';
import { ADMIN, checkDriver, checkNodePlugin, describe, on, OWNER, podsOnNode } from './remedies.ts';
import { driverAdmin, isOnNode, nodeAdmin, type Request } from './request.ts';

/** The party and the step for something that stands between a request and the storage. */
export function adviceForObstacle(request: Request, obstacle: Obstacle): Advice {
  const { operation, driver, node, object, volume, claim } = request;
  switch (obstacle.kind) {
    case 'missing-object': {
      const { resource, name } = obstacle;
      if (resource === 'storageclass')
        return {
          actor: ADMIN,
          advice: `Create class ${name} again as it was: the driver's sidecars read its parameters and Secrets`,
          remedy: ['get', 'storageclass'],
        };
      const isPods = operation === 'mount' && !volume;
      const namedBy = volume ? `volume ${volume.name}` : `class ${claim?.className ?? ''}`;
      return {
        actor: isPods ? OWNER : driverAdmin(driver),
        advice: isPods
          ? `Create ${resource} ${name} in the pod's namespace, or correct its name in the pod`
          : `Create ${resource} ${name}, in the namespace where ${namedBy} expects it`,
        remedy: [
          'get',
          `${resource}s`,
          ...(isPods ? ['-n', object.namespace ?? ''] : ['-A']),
          `--field-selector=metadata.name=${name}`,
        ],
      };
    }
    case 'missing-key':
      return describe(
        OWNER,
        object,
        `Add key ${obstacle.key} to the Secret or ConfigMap, or correct the items of the pod's volume`,
      );
    case 'kubelet-api':
      return describe(
        nodeAdmin(node),
        node ? refOf('node', { name: node }) : object,
        "It is not a storage problem: the kubelet makes this volume from API objects. Check that it can reach the API server, and read the kubelet's log",
      );
    case 'missing-right':
      return {
        actor: ADMIN,
        advice: `Grant ${obstacle.user} the right to ${obstacle.verb} ${obstacle.resource}, in its RBAC role`,
        remedy: ['auth', 'can-i', '--list', `--as=${obstacle.user}`],
      };
    case 'webhook':
      return {
        actor: ADMIN,
        advice: `Admission webhook ${obstacle.name} stops the request. Bring its service back if it is down, or meet or change its policy`,
        remedy: ['get', 'validatingwebhookconfigurations,mutatingwebhookconfigurations'],
      };
    case 'driver-crash':
      return {
        actor: driverAdmin(driver),
        advice:
          "The driver's container ended in the middle of the call. See its restarts, and its previous log for a crash or a memory limit",
        remedy: isOnNode(request) && node ? podsOnNode(node) : ['get', 'pods', '-A', '-o', 'wide'],
      };
    case 'kubelet-folder':
      return {
        actor: driverAdmin(driver),
        advice: `The node plugin and the kubelet do not see the same folders. Check that the plugin is set up with the kubelet's root directory on node ${node ?? ''}, and mounts that with Bidirectional propagation`,
        remedy: node ? podsOnNode(node) : on('describe', object),
      };
    case 'driver-socket':
      if (!isOnNode(request) || !node) return checkDriver('controller plugin', driver ?? 'the driver');
      return checkNodePlugin(driver ?? 'the driver', node);
    case 'missing-program':
      if (!isOnNode(request))
        return describe(
          driverAdmin(driver),
          object,
          'Use an image of the driver that has the program that the error names',
        );
      return describe(
        nodeAdmin(node),
        node ? refOf('node', { name: node }) : object,
        "Install or start the mount helper, program or kernel module that the error names, such as nfs-common, cifs-utils or open-iscsi, on this node and in its image. Some drivers need it in their node plugin's image",
      );
  }
}
