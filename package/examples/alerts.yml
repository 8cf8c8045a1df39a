# Prometheus alerts for clew. Name this file under `rule_files`, and adjust the thresholds.
# They take one cluster, whose daemons are scraped by jobs with names that start with "clew".
groups:
  - name: clew
    rules:
      - alert: ClewHasNoLeader
        expr: absent(clew_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No ResourceManager leads. Running work goes on, but nothing new starts.

      - alert: ClewLeaderKeepsChanging
        expr: changes(max(clew_epoch)[30m:1m]) > 3
        labels: { severity: warning }
        annotations:
          summary: The leader has changed {{ $value }} times in half an hour. Check etcd.

      - alert: ClewDaemonIsDown
        expr: up{job=~"clew.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: ClewReportsProblems
        expr: clew_problems > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "`clew cluster status` lists problems."

      - alert: ClewNodesAreUnwell
        expr: sum(clew_nodes{state=~"unhealthy|disconnected|lost"}) / sum(clew_nodes) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes take no work. See `clew node list`."

      - alert: ClewQueueIsBelowItsGuarantee
        expr: |
          clew_queue_memory_bytes{kind="used"} < ignoring (kind) 0.5 * clew_queue_memory_bytes{kind="guarantee"}
          and ignoring (kind, state) clew_queue_containers{state="waiting"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} waits, and has under half of its guaranteed memory."

      - alert: ClewManyAppsFail
        expr: |
          sum(increase(clew_apps_ended_total{state="failed"}[1h])) > 10
          and sum(rate(clew_apps_ended_total{state="failed"}[1h])) / sum(rate(clew_apps_ended_total[1h])) > 0.5
        labels: { severity: warning }
        annotations:
          summary: Most of the last hour's apps have failed.

      - alert: ClewNodeCannotLaunch
        expr: clew_node_launcher_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The launcher of {{ $labels.instance }} does not answer."

      - alert: ClewNodeDiskIsNearlyFull
        expr: clew_node_disk_free_bytes / clew_node_disk_size_bytes < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon take no more work."
