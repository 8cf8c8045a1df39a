# For `promtool test rules`. All is well for ten minutes, and then everything goes wrong.
rule_files: [../../package/examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'clew_leader{instance="a"}', values: 1x10 0x30 }
      - { series: 'clew_leader{instance="b"}', values: 0x40 }
      - { series: clew_epoch, values: 1x10 2+1x30 }
      - { series: 'up{job="clew-nodes"}', values: 1x10 0x30 }
      - { series: clew_problems, values: 0x10 1x30 }
      - { series: 'clew_nodes{state="ready"}', values: 9x10 7x30 }
      - { series: 'clew_nodes{state="lost"}', values: 0x10 2x30 }
      - { series: 'clew_queue_memory_bytes{queue="q",kind="guarantee"}', values: 100x40 }
      - { series: 'clew_queue_memory_bytes{queue="q",kind="used"}', values: 10x40 }
      - { series: 'clew_queue_containers{queue="q",state="waiting"}', values: 0x10 5x30 }
      - { series: 'clew_apps_ended_total{state="succeeded"}', values: 0+1x40 }
      - { series: 'clew_apps_ended_total{state="failed"}', values: 0x10 0+5x30 }
      - { series: clew_node_launcher_up, values: 1x10 0x30 }
      - { series: clew_node_disk_size_bytes, values: 100x40 }
      - { series: clew_node_disk_free_bytes, values: 50x10 5x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 10m, exp_samples: [] }
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: "{}", value: 9 }]
