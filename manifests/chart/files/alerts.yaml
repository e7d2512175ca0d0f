groups:
  - name: rayshare
    rules:
      - alert: RayshareHasNoLeader
        expr: absent(rayshare_last_sweep_timestamp_seconds)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No rayshare controller leads, so no cluster is deleted and deleted runs wait for their finalizer.
          description: Run `rayshare doctor` for one of its namespaces.
      - alert: RayshareDoesNotSweep
        expr: time() - max by (namespace) (rayshare_last_sweep_timestamp_seconds) > 1800
        labels: {severity: critical}
        annotations:
          summary: No sweep of {{ $labels.namespace }} has ended for half an hour.
          description: Run `rayshare doctor -n {{ $labels.namespace }}`, and read the controller's log.
      - alert: RayshareCacheHasStopped
        expr: max by (namespace) (rayshare_cache_stopped) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller does not see changes in {{ $labels.namespace }}, so deleted runs may wait for their finalizer.
          description: "`rayshare doctor -n {{ $labels.namespace }}` names the object or the permission."
      - alert: RayshareNeedsAttention
        expr: max by (namespace) (rayshare_sweep_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The sweep cannot clean up something in {{ $labels.namespace }}.
          description: "`rayshare sweep -n {{ $labels.namespace }} --dry-run` says what and why."
      - alert: RayshareStepsEndInErrors
        expr: >-
          sum by (namespace) (increase(rayshare_steps_total{verdict="Error"}[1h])) > 2
          and sum by (namespace) (increase(rayshare_steps_total{verdict="Error"}[1h]))
          / sum by (namespace) (increase(rayshare_steps_total[1h])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the steps in {{ $labels.namespace }} lose their cluster or never get one.
          description: The steps' messages name the cause.
      - alert: RayshareGPUsAreIdle
        expr: sum by (namespace) (increase(rayshare_idle_resource_seconds_total{resource="gpu", state!="standby"}[6h])) / 3600 > 24
        labels: {severity: warning}
        annotations:
          summary: Unused clusters in {{ $labels.namespace }} have taken more than 24 GPU-hours in six hours.
          description: "`rayshare status -n {{ $labels.namespace }}` shows why they stay."
