groups:
  - name: slicewise
    rules:
      - alert: SlicewiseHasNoLeader
        expr: max(slicewise_leader) == 0 or absent(slicewise_leader)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No GPU pod is being placed. Run `slicewise doctor`." }
      - alert: SlicewiseCardHasFailed
        expr: min by (node, device) (slicewise_device_healthy) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Card {{ $labels.device }} of {{ $labels.node }} is withdrawn. `slicewise doctor` says why." }
      - alert: SlicewiseAgentIsDown
        expr: max by (node) (slicewise_node_closed{reason="NodePluginDown"})
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The device plugin of {{ $labels.node }} has stopped, so the node takes no GPU pod." }
      - alert: SlicewiseNodeIsClosed
        expr: max by (node) (slicewise_node_closed{reason!="NodePluginDown"})
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The state of {{ $labels.node }} cannot be read, so it takes no GPU pod. Run `slicewise doctor`." }
      - alert: SlicewisePodsWaitLong
        expr: max by (namespace) (slicewise_longest_wait_seconds) > 1800
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "A pod of {{ $labels.namespace }} has waited over 30 minutes for a GPU. Run `slicewise explain` on it." }
      - alert: SlicewiseQueuesAreInvalid
        expr: min(slicewise_queues_valid) == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The ConfigMap of queues is invalid, so its last change has no effect. `slicewise doctor` names the line." }
      - alert: SlicewiseGuaranteesExceedPool
        expr: max by (pool) (slicewise_pool_guaranteed_cards) > max by (pool) (slicewise_pool_cards)
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Pool {{ $labels.pool }} has fewer cards in service than are guaranteed, so each guarantee is scaled down." }
      - alert: SlicewiseLedgerIsStale
        expr: slicewise_ledger_age_seconds > 30
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "A scheduler replica cannot watch the API server." }
      - alert: SlicewiseBindsFail
        expr: sum(rate(slicewise_binds_total{result="failed"}[10m])) > 0.2 * sum(rate(slicewise_binds_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "More than a fifth of binds fail. See the pods' BindingFailed events." }
      - alert: SlicewiseCardIsOverCommitted
        # A pod may have been booked before the card's agent began to withhold memory.
        expr: >-
          max by (node, device_uuid) (hami_gpu_memory_allocated_bytes) > max by (node, device_uuid)
          (hami_gpu_memory_limit_bytes + slicewise_gpu_withheld_memory_bytes or hami_gpu_memory_limit_bytes)
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "More is booked on card {{ $labels.device_uuid }} of {{ $labels.node }} than it has." }
      - alert: SlicewiseCardHasForeignMemory
        expr: slicewise_gpu_foreign_memory_bytes > 1024 * 1024 * 1024
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "A process of no pod holds memory on card {{ $labels.device_uuid }} of {{ $labels.node }}." }
      - alert: SlicewiseContainerIsAtItsLimit
        expr: increase(slicewise_container_over_limit_total[10m]) > 0
        labels: { severity: info }
        annotations: { summary: "{{ $labels.namespace }}/{{ $labels.pod }} asks for more GPU memory than its share." }
