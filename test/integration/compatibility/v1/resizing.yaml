# A claim's conditions in each stage of a resize. Servers before Kubernetes 1.32 keep nothing else of it.
progress:
  - type: Resizing
    status: 'True'
    lastProbeTime: '2026-12-25T19:31:25Z'
    lastTransitionTime: '2026-12-25T19:31:25Z'
    message: Resizing to 2Gi
infeasible:
  - type: Resizing
    status: 'True'
    lastProbeTime: '2026-12-25T19:31:26Z'
    lastTransitionTime: '2026-12-25T19:31:26Z'
    message: Resizing to 2Gi
  - type: ControllerResizeError
    status: 'True'
    lastProbeTime: '2026-12-25T19:31:26Z'
    lastTransitionTime: '2026-12-25T19:31:26Z'
    reason: Infeasible
    message: 'failed to expand pvc with rpc error: code = OutOfRange desc = an injected fault'
pending:
  - type: Resizing
    status: 'True'
    lastProbeTime: '2026-12-25T19:31:26Z'
    lastTransitionTime: '2026-12-25T19:31:26Z'
    message: Resizing to 2Gi
  - type: FileSystemResizePending
    status: 'True'
    lastProbeTime: '2026-12-25T19:31:26Z'
    lastTransitionTime: '2026-12-25T19:31:26Z'
    message: Waiting for user to (re-)start a pod to finish file system resize of volume on node.
