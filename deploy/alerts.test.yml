# promtool test rules deploy/alerts.test.yml
# Each alert is silent for half an hour of health, and fires in the trouble that follows.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: up{job="wakeloop",instance="a"}
        values: 1x30 0x40
    alert_rule_test:
      - {alertname: WakeloopDown, eval_time: 30m}
      - alertname: WakeloopDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, job: wakeloop, instance: a}
            exp_annotations:
              summary: "The daemon at a does not answer. Read its log."

  - interval: 1m
    input_series:
      - series: up{job="wakeloop",instance="a"}
        values: 1x30 stale
    alert_rule_test:
      - {alertname: WakeloopAbsent, eval_time: 30m}
      - alertname: WakeloopAbsent
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, job: wakeloop}
            exp_annotations:
              summary: "Prometheus knows of no daemon. Check that one runs, in a job named wakeloop."

  - interval: 1m
    input_series:
      - series: wakeloop_store_up{instance="a"}
        values: 1x30 0x40
    alert_rule_test:
      - {alertname: WakeloopStoreDown, eval_time: 30m}
      - alertname: WakeloopStoreDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations:
              summary: "a cannot reach Redis. Bring it back before the spool is full."

  - interval: 1m
    input_series:
      - series: wakeloop_backlog_age_seconds{agent="ci"}
        values: 3x30 60+60x40
    alert_rule_test:
      - {alertname: WakeloopBacklogOld, eval_time: 30m}
      - alertname: WakeloopBacklogOld
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, agent: ci}
            exp_annotations:
              summary: "Instances of ci wait over 2 minutes. Add a daemon that defines it."

  - interval: 1m
    input_series:
      - series: wakeloop_instances{agent="ci",status="failed"}
        values: 0x30 2x40
    alert_rule_test:
      - {alertname: WakeloopInstancesFailed, eval_time: 30m}
      - alertname: WakeloopInstancesFailed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, agent: ci}
            exp_annotations:
              summary: "Instances of ci have failed. Fix the cause, and resume them."

  - interval: 1m
    input_series:
      - series: wakeloop_dead_letters
        values: 0x30 1x40
    alert_rule_test:
      - {alertname: WakeloopDeadLetters, eval_time: 30m}
      - alertname: WakeloopDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "Sends were given up on. Fix their receiver, and send them again."

  - interval: 1m
    input_series:
      - series: wakeloop_wake_latency_seconds_bucket{agent="ci",le="1"}
        values: 0+10x30 300x40
      - series: wakeloop_wake_latency_seconds_bucket{agent="ci",le="5"}
        values: 0+10x71
      - series: wakeloop_wake_latency_seconds_bucket{agent="ci",le="+Inf"}
        values: 0+10x71
    alert_rule_test:
      - {alertname: WakeloopWakesSlowly, eval_time: 30m}
      - alertname: WakeloopWakesSlowly
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, agent: ci}
            exp_annotations:
              summary: "ci takes over 2 s to wake. Look for slow hooks or full daemons."

  - interval: 1m
    input_series:
      - series: wakeloop_model_retries_total{agent="ci",kind="rate_limit"}
        values: 0+1x30 60+30x40
    alert_rule_test:
      - {alertname: WakeloopModelRetries, eval_time: 30m}
      - alertname: WakeloopModelRetries
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, agent: ci, kind: rate_limit}
            exp_annotations:
              summary: "Model calls of ci keep being retried. Check the provider's limits."

  - interval: 1m
    input_series:
      - series: wakeloop_deliveries_total{source="github",status="200"}
        values: 0+10x71
      - series: wakeloop_deliveries_total{source="github",status="401"}
        values: 0x30 10+10x40
    alert_rule_test:
      - {alertname: WakeloopWebhooksRefused, eval_time: 30m}
      - alertname: WakeloopWebhooksRefused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, source: github}
            exp_annotations:
              summary: "Over a tenth of deliveries to github are refused. Check its secret."

  - interval: 1m
    input_series:
      - series: wakeloop_cost_usd_total{agent="ci"}
        values: 0+0.1x30 5+2x40
    alert_rule_test:
      - {alertname: WakeloopSpending, eval_time: 30m}
      - alertname: WakeloopSpending
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, agent: ci}
            exp_annotations:
              summary: "ci spent over $20 in an hour. Look for a loop, or raise this limit."
