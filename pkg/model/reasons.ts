/** Worst first. `critical` puts data at risk, `blocking` holds work up, and the other two do neither. */
export const SEVERITIES = ['critical', 'blocking', 'warning', 'info'] as const;
export type Severity = (typeof SEVERITIES)[number];

/** The chart's alerts on waits that last too long. */
export const ALERTS = ['attach', 'detach', 'claim', 'resize', 'statefulset', 'autogrow'] as const;
export type Alert = (typeof ALERTS)[number];

export interface ReasonTraits {
  /** A controller of ours waits for this reason, so it labels the waiting gauges. Others appear only in findings. */
  readonly waits?: true;
  readonly alerts?: readonly Alert[];
  /** Of a finding. `blocking` if absent. */
  readonly severity?: Severity;
  /** Orders findings of one severity: below 0 it says the most, and above 0 it mostly echoes another finding. */
  readonly rank?: number;
  /** It may last for ever by design, so it blocks only someone who asks about that very object. */
  readonly atRest?: true;
}

const waits = (...alerts: Alert[]) => ({ waits: true, alerts }) as const;

/** Every reason why something waits. They are part of the interface, and docs/reference/reasons.md explains each. */
export const REASONS = {
  NoMatchingVolume: waits('claim'),
  StorageClassMissing: waits('claim'),
  ProvisionerUnsupported: waits('claim'),
  ExternalProvisioning: waits('claim'),
  WaitForFirstConsumer: { ...waits(), atRest: true },
  WaitForPodScheduled: waits('claim'),
  SchedulerBypassed: waits('claim'),
  VolumeMissing: waits('claim'),
  VolumeMismatch: waits('claim'),
  VolumeTaken: waits('claim'),
  VolumeContested: waits('claim'),
  VolumeModeMismatch: waits(),
  ClaimLost: { ...waits('claim'), severity: 'critical' },
  ClaimMisbound: { ...waits('claim'), severity: 'critical' },
  ClaimNotOwned: waits(),
  StaleClaimRef: { rank: -3 },
  HeldForRestoredClaim: { ...waits(), rank: -3 },
  DataWillBeDeleted: { severity: 'warning', rank: -1 },
  DataSourceIgnored: { severity: 'warning' },
  EarlierVolumeRetained: { severity: 'warning' },
  CreateRefused: {},
  ClaimMissing: {},
  ClaimPending: {},
  NodeAffinityConflict: { rank: -2 },
  ClaimHeldByPod: {},
  VolumeNodeUnavailable: {},
  AttachLimitReached: {},
  NoStorageCapacity: { rank: -1 },
  Unschedulable: { rank: 4 },

  Attaching: { ...waits('attach'), rank: 1 },
  AttachFailed: waits('attach'),
  AttachedElsewhere: { ...waits('attach'), rank: -4 },
  NodeMissing: waits('attach'),
  TooManyInlineVolumes: waits('attach'),
  UnsupportedVolume: { ...waits('attach'), rank: -1 },
  HeldByPod: { ...waits(), severity: 'warning' },
  PodOnDeadNode: waits('detach'),
  NodeUnreachable: waits('detach'),
  TooManyNodesDown: waits(),
  WaitingForUnmount: waits('detach'),
  Detaching: waits('detach'),
  DetachFailed: waits('detach'),
  UnidentifiedAttachment: waits('detach'),
  OutcomeUnknown: waits('detach'),
  NodeNotReady: { rank: -1 },
  PodOnFencedNode: {},
  NodeStillFenced: { severity: 'warning' },
  NodeAttachesItself: {},
  MountFailed: { rank: 3 },
  VolumeListedTwice: {},
  OwnershipChangeSlow: {},
  ContainerVolumeError: {},
  VolumeFull: { severity: 'warning', rank: -1 },
  VolumeUnhealthy: { severity: 'warning' },
  RecentWarning: { severity: 'warning', rank: 6 },
  UnmountOverdue: { rank: 1 },
  PodStuck: { rank: 5 },
  DoubleAttachment: { severity: 'critical' },
  ForcedDetach: { severity: 'warning' },
  LeakedAttachment: {},
  NodeStatusOutOfStep: {},
  InvalidForceDetachPolicy: { severity: 'warning' },

  FailoverPending: { ...waits(), rank: -6 },
  FailoverDetaching: { ...waits('detach'), rank: -6 },
  FailoverNotPossible: { ...waits(), severity: 'warning' },
  FailoverHalfEnabled: { severity: 'warning' },
  InvalidFailoverPolicy: { severity: 'warning' },

  CannotProvision: waits(),
  ProvisioningInfeasible: waits(),
  ProvisioningInDoubt: { ...waits('claim'), rank: -1 },
  PossibleLeak: { severity: 'warning' },
  SourceInUse: waits(),
  StillAttached: { ...waits(), rank: -1 },
  DiskShared: { ...waits(), rank: -1 },
  CannotDelete: waits(),

  DriverNotOnNode: waits(),
  NodeIdChanged: waits(),
  VolumeUnusable: waits(),
  VolumeUnknown: waits(),
  DriverCannotDetach: waits(),

  ExternalExpanding: waits('resize'),
  VolumeInUse: waits('resize'),
  ResizeInfeasible: waits('resize'),
  NodeResizePending: waits('resize'),
  DriverCannotExpand: waits('resize'),
  AttributesClassMissing: waits('resize'),
  ModifyInfeasible: waits('resize'),
  DriverCannotModify: waits('resize'),
  ExternalModifying: {},
  SetGrowthRefused: { ...waits('statefulset'), severity: 'warning' },
  SetGrowthCapped: { ...waits('statefulset'), severity: 'warning' },
  ClaimOfUnknownSet: { ...waits('statefulset'), severity: 'warning' },
  InvalidClaimSizes: { ...waits('statefulset'), severity: 'warning' },
  SetGrowthPending: { severity: 'warning' },

  GrowLimitReached: { ...waits(), severity: 'warning' },
  GrowthBudgetSpent: { ...waits(), severity: 'warning' },
  GrowthCoolingDown: { ...waits(), severity: 'info' },
  GrowthUnfinished: { ...waits('autogrow'), severity: 'warning' },
  GrowthIneffective: { ...waits('autogrow'), severity: 'warning' },
  GrowthRefused: { ...waits('autogrow'), severity: 'warning' },
  GrowthNotPossible: { ...waits(), severity: 'warning' },
  InvalidGrowthPolicy: { ...waits(), severity: 'warning' },
  UsageMissing: { ...waits('autogrow'), severity: 'warning' },
  UsageNotMeasured: { ...waits(), severity: 'info' },

  Retained: { ...waits(), atRest: true },
  KeptAfterDeletion: { ...waits(), severity: 'info', rank: -1 },
  InvalidKeepDeletedPolicy: { severity: 'warning' },
  KeepDeletedNotInForce: { severity: 'warning' },
  ExternalDeletion: waits(),
  ReclaimFailed: waits(),
  RecycleBlocked: waits(),
  Recycling: waits(),
  StillInUse: waits(),
  FinalizerHeld: {},
  ClaimUnused: { severity: 'info' },
  VolumeUnused: { severity: 'info' },

  NotReportedInUse: waits(),
  NotAttached: waits(),
  MultiAttach: waits(),
  InUseByAnotherPod: waits(),
  DamagedRecord: waits(),
  TopologyConflict: waits(),

  RetryingAfterError: waits('detach', 'claim', 'resize'),
  InternalError: waits('detach', 'claim', 'resize'),
  ControllerPending: { rank: 2 },
  ControllerDown: { rank: -1 },
  SecondInstallation: { severity: 'critical' },
  NotVisible: { severity: 'warning' },
  MalformedObject: { severity: 'warning' },
  TwoWriters: { severity: 'critical' },
  BuiltInControllersActive: { severity: 'info' },
  BuiltInControllersOff: { severity: 'info' },
  BuiltInControllersUnknown: { severity: 'info' },
  HandingBack: { severity: 'warning' },
  PoliciesLeftBehind: { severity: 'info' },
} as const satisfies Record<string, ReasonTraits>;

export type Reason = keyof typeof REASONS;
export type WaitReason = { [R in Reason]: (typeof REASONS)[R] extends { waits: true } ? R : never }[Reason];

export const traitsOf = (reason: Reason): ReasonTraits => REASONS[reason];
