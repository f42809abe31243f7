# The dashboard, three panels to a row. Each query is keyed by its legend.
panels:
  - title: Leaders
    description: Each controller should have exactly one. A dry run has none.
    queries:
      "{{name}}": sum by (name) (leader_election_master_status{job="$job"})
  - title: Waiting, by reason
    description: "`volume-controllers doctor` names the objects."
    queries:
      "{{controller}} {{reason}}": sum by (controller, reason) (volume_controllers_waiting{job="$job"})
  - title: Oldest wait
    unit: s
    queries:
      "{{controller}} {{reason}}": max by (controller, reason) (volume_controllers_waiting_oldest_seconds{job="$job"})

  - title: Attachments
    description: The two lines meet when nothing is outstanding.
    queries:
      "{{state}}": sum by (state) (attachdetach_controller_total_volumes{job="$job"})
  - title: Attaches and detaches
    unit: ops
    queries:
      "{{operation_name}} {{status}}": sum by (operation_name, status) (rate(storage_operation_duration_seconds_count{job="$job"}[$__rate_interval]))
  - title: Time to attach or detach, 99th percentile
    unit: s
    queries:
      "{{operation_name}}": histogram_quantile(0.99, sum by (operation_name, le) (rate(storage_operation_duration_seconds_bucket{job="$job",status="success"}[$__rate_interval])))

  - title: Claims and volumes
    queries:
      bound claims: sum(pv_collector_bound_pvc_count{job="$job"})
      unbound claims: sum(pv_collector_unbound_pvc_count{job="$job"})
      unbound volumes: sum(pv_collector_unbound_pv_count{job="$job"})
  - title: Forced detaches and foreign writes
    description: A foreign write means that kube-controller-manager runs the same controller.
    queries:
      "forced: {{reason}}": sum by (reason) (increase(attach_detach_controller_attachdetach_controller_forced_detaches{job="$job"}[$__rate_interval]))
      "foreign: {{controller}}": sum by (controller) (increase(volume_controllers_foreign_writes_total{job="$job"}[$__rate_interval]))
  - title: Dry run divergences
    description: Actions that the dry run would take, and that kube-controller-manager did not take in the grace period.
    queries:
      "now: {{controller}} {{action}}": sum by (controller, action) (volume_controllers_dry_run_divergent{job="$job"})
      "since start: {{controller}}": sum by (controller) (volume_controllers_dry_run_divergences_total{job="$job"})

  - title: Queue depth
    queries:
      "{{name}}": sum by (name) (workqueue_depth{job="$job"})
  - title: Time in the queue, 99th percentile
    unit: s
    queries:
      "{{name}}": histogram_quantile(0.99, sum by (name, le) (rate(workqueue_queue_duration_seconds_bucket{job="$job"}[$__rate_interval])))
  - title: Retries
    unit: ops
    queries:
      "{{name}}": sum by (name) (rate(workqueue_retries_total{job="$job"}[$__rate_interval]))

  - title: API requests
    unit: reqps
    queries:
      "{{code}}": sum by (code) (rate(rest_client_requests_total{job="$job"}[$__rate_interval]))
  - title: Memory
    unit: bytes
    queries:
      "{{pod}}": process_resident_memory_bytes{job="$job"}
  - title: CPU cores
    queries:
      "{{pod}}": rate(process_cpu_seconds_total{job="$job"}[$__rate_interval])

  - title: StatefulSet claims
    description: Requests that were raised to their set's size, and claims for which that is held up.
    queries:
      grown: sum(increase(volume_controllers_statefulset_claims_grown_total{job="$job"}[$__rate_interval]))
      "{{reason}}": sum by (reason) (volume_controllers_waiting{job="$job",controller="statefulset-claims"})
