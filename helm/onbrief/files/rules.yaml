# The chart narrows each release!="" to its own release.
groups:
  - name: onbrief.work
    rules:
      # What autoscalers follow: the calls, or for the orchestrator the runs, waiting or running.
      - record: onbrief:work
        expr: >-
          sum by (namespace, release, service) (
          avg_over_time(onbrief_calls_in_flight{release!="",service!="orchestrator"}[1m]))
      - record: onbrief:work
        labels: {service: orchestrator}
        expr: >-
          sum by (namespace, release) (avg_over_time(onbrief_runs_in_flight{release!=""}[1m]))
          + max by (namespace, release) (
          onbrief_runs_waiting{release!=""} * (1 - onbrief_queue_paused{release!=""}))
      - record: onbrief:calls:rate5m
        expr: sum by (namespace, release, service, code) (rate(onbrief_calls_total{release!=""}[5m]))
  - name: onbrief.alerts
    rules:
      - alert: OnbriefServiceDown
        expr: >-
          (max by (namespace, release, service) (onbrief_ready{release!=""})
          or 0 * max by (namespace, release, service) (max_over_time(onbrief_ready{release!=""}[1d])))
          < 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.service }} has no ready pod."
          runbook: docs/monitoring.md#onbriefservicedown
      - alert: OnbriefCallsFailing
        expr: >-
          (sum without (code) (onbrief:calls:rate5m{release!="",code=~"INTERNAL|UNAVAILABLE"})
          or 0 * sum without (code) (onbrief:calls:rate5m{release!=""}))
          / sum without (code) (onbrief:calls:rate5m{release!=""})
          > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of calls to the {{ $labels.service }} fail."
          runbook: docs/monitoring.md#onbriefcallsfailing
      - alert: OnbriefRefusingCalls
        expr: >-
          (sum without (code) (onbrief:calls:rate5m{release!="",code="RESOURCE_EXHAUSTED"})
          or 0 * sum without (code) (onbrief:calls:rate5m{release!=""}))
          / sum without (code) (onbrief:calls:rate5m{release!=""})
          > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} refuses over 20% of its calls."
          runbook: docs/monitoring.md#onbriefrefusingcalls
      - alert: OnbriefTrouble
        expr: >-
          max by (namespace, release, part) (onbrief_trouble{release!=""})
          > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The orchestrator has trouble with {{ $labels.part }}."
          runbook: docs/monitoring.md#onbrieftrouble
      - alert: OnbriefQueueStalled
        expr: >-
          max by (namespace, release) (onbrief_runs_waiting{release!=""})
          * (sum by (namespace, release) (onbrief_runs_in_flight{release!=""}) == bool 0)
          > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs are waiting, and none is under way."
          runbook: docs/monitoring.md#onbriefqueuestalled
      - alert: OnbriefRunsFailing
        expr: >-
          (sum by (namespace, release) (rate(onbrief_runs_total{release!="",stop_reason="STOP_REASON_ERROR"}[15m]))
          or 0 * sum by (namespace, release) (rate(onbrief_runs_total{release!=""}[15m])))
          / sum by (namespace, release) (rate(onbrief_runs_total{release!=""}[15m]))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of runs end in an error."
          runbook: docs/monitoring.md#onbriefrunsfailing
