# Every daemon reports the same backlog, instances and dead letters, hence max and not sum.
groups:
  - name: wakeloop
    rules:
      - alert: WakeloopDown
        expr: up{job="wakeloop"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The daemon at {{ $labels.instance }} does not answer. Read its log."

      - alert: WakeloopAbsent
        expr: absent(up{job="wakeloop"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Prometheus knows of no daemon. Check that one runs, in a job named wakeloop."

      - alert: WakeloopStoreDown
        expr: wakeloop_store_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis. Bring it back before the spool is full."

      - alert: WakeloopBacklogOld
        expr: max by (job, agent) (wakeloop_backlog_age_seconds) > 120
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Instances of {{ $labels.agent }} wait over 2 minutes. Add a daemon that defines it."

      - alert: WakeloopInstancesFailed
        expr: max by (job, agent) (wakeloop_instances{status="failed"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Instances of {{ $labels.agent }} have failed. Fix the cause, and resume them."

      - alert: WakeloopDeadLetters
        expr: max by (job) (wakeloop_dead_letters) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Sends were given up on. Fix their receiver, and send them again."

      - alert: WakeloopWakesSlowly
        expr: >-
          histogram_quantile(0.99,
            sum by (job, agent, le) (rate(wakeloop_wake_latency_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }} takes over 2 s to wake. Look for slow hooks or full daemons."

      - alert: WakeloopModelRetries
        expr: sum by (job, agent, kind) (rate(wakeloop_model_retries_total[5m])) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Model calls of {{ $labels.agent }} keep being retried. Check the provider's limits."

      - alert: WakeloopWebhooksRefused
        expr: >-
          sum by (job, source) (rate(wakeloop_deliveries_total{status=~"[45].."}[10m]))
            / sum by (job, source) (rate(wakeloop_deliveries_total[10m])) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Over a tenth of deliveries to {{ $labels.source }} are refused. Check its secret."

      - alert: WakeloopSpending
        expr: sum by (job, agent) (increase(wakeloop_cost_usd_total[1h])) > 20
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }} spent over $20 in an hour. Look for a loop, or raise this limit."
