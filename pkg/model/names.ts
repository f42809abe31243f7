/** Annotations, finalizers and taints that other parts of Kubernetes read or write. */
export const BIND_COMPLETED = 'pv.kubernetes.io/bind-completed';
export const BOUND_BY_CONTROLLER = 'pv.kubernetes.io/bound-by-controller';
export const PROVISIONED_BY = 'pv.kubernetes.io/provisioned-by';
export const MIGRATED_TO = 'pv.kubernetes.io/migrated-to';
export const STORAGE_PROVISIONER = 'volume.kubernetes.io/storage-provisioner';
export const BETA_STORAGE_PROVISIONER = 'volume.beta.kubernetes.io/storage-provisioner';
export const BETA_STORAGE_CLASS = 'volume.beta.kubernetes.io/storage-class';
export const SELECTED_NODE = 'volume.kubernetes.io/selected-node';
export const STORAGE_RESIZER = 'volume.kubernetes.io/storage-resizer';
export const PRE_RESIZE_CAPACITY = 'volume.alpha.kubernetes.io/pre-resize-capacity';
export const NODE_EXPANSION_NOT_REQUIRED = 'volume.kubernetes.io/node-expansion-not-required';
export const IS_DEFAULT_CLASS = 'storageclass.kubernetes.io/is-default-class';
export const BETA_IS_DEFAULT_CLASS = 'storageclass.beta.kubernetes.io/is-default-class';
export const CONTROLLER_MANAGED = 'volumes.kubernetes.io/controller-managed-attach-detach';
export const OUT_OF_SERVICE = 'node.kubernetes.io/out-of-service';
export const IN_TREE_DELETION_FINALIZER = 'kubernetes.io/pv-controller';
export const EXTERNAL_DELETION_FINALIZER = 'external-provisioner.volume.kubernetes.io/finalizer';
/** The driver's name follows. */
export const ATTACHER_FINALIZER = 'external-attacher/';
export const IN_TREE_PREFIX = 'kubernetes.io/';
export const NO_PROVISIONER = 'kubernetes.io/no-provisioner';

/** This project's own annotations. Their formats are part of its interface: see docs/architecture.md. */
export const FORCE_DETACH_AFTER = 'volume-controllers/force-detach-after';
export const FAILOVER_AFTER = 'volume-controllers/failover-after';
/** csi-provisioner's finalizer on a claim for which a disk may exist without a volume. The driver's name follows. */
export const PROVISIONING_FINALIZER = 'provisioning.volume-controllers/';
/** A provisioner's finalizer on a claim that is being cloned. */
export const CLONING_FINALIZER = 'provisioner.storage.kubernetes.io/cloning-protection';
/** A pod condition. */
export const FAILING_OVER = 'volume-controllers/FailingOver';
export const SAFE_TO_DETACH = 'volume-controllers/safe-to-detach';
export const ATTACHMENT_RECORD = 'volume-controllers/attachment';
export const NODE_RECORDS = 'volume-controllers/attachments';
export const VOLUME_NODES = 'volume-controllers/nodes';
export const NOTED_POLICY = 'volume-controllers/noted-force-detach-after';
export const ATTACHED_DISK = 'volume-controllers/disk';
export const LEADER_SETTINGS = 'volume-controllers/settings';
export const CLAIM_SIZES = 'volume-controllers/claim-sizes';
export const GROW_LIMIT = 'volume-controllers/grow-limit';
export const GROW_AT = 'volume-controllers/grow-at';
export const GROW_BY = 'volume-controllers/grow-by';
export const GROW_COOLDOWN = 'volume-controllers/grow-cooldown';
export const GROWTH_RECORD = 'volume-controllers/growth';
export const GROWN_FROM = 'volume-controllers/grown-from';
export const KEEP_DELETED_FOR = 'volume-controllers/keep-deleted-for';
export const KEPT = 'volume-controllers/kept';
export const KEPT_SINCE = 'volume-controllers/kept-since';
export const KEPT_UNTIL = 'volume-controllers/kept-until';
export const RECYCLES = 'volume-controllers/recycles';
/** The environment variable that stands in for that annotation where admission refuses it. */
export const RECYCLES_ENV = 'VOLUME_CONTROLLERS_RECYCLES';

/** The field manager and user agent of every write. */
export const PRODUCT = 'volume-controllers';
