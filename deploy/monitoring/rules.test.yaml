# promtool test rules rules.test.yaml. An alert with no exp_alerts must be silent at that time.
rule_files: [rules.yaml]
group_eval_order: [onbrief.work, onbrief.alerts]
tests:
  - name: a service is down once its last pod has gone, and not while one is ready
    interval: 1m
    input_series:
      - series: 'onbrief_ready{namespace="ads",release="a",service="judge",pod="1"}'
        values: 1x5 stale
      - series: 'onbrief_ready{namespace="ads",release="a",service="judge",pod="2"}'
        values: 1x10 stale
    alert_rule_test:
      - eval_time: 10m
        alertname: OnbriefServiceDown
      - eval_time: 16m
        alertname: OnbriefServiceDown
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: critical, service: judge}
            exp_annotations:
              summary: The judge has no ready pod.
              runbook: docs/monitoring.md#onbriefservicedown
  - name: failures and refusals count, and callers' mistakes do not
    interval: 1m
    input_series:
      - series: 'onbrief_calls_total{namespace="ads",release="a",service="judge",code="OK"}'
        values: 0+100x30
      - series: 'onbrief_calls_total{namespace="ads",release="a",service="judge",code="INTERNAL"}'
        values: 0+10x30
      - series: 'onbrief_calls_total{namespace="ads",release="a",service="generator",code="OK"}'
        values: 0+100x30
      - series: 'onbrief_calls_total{namespace="ads",release="a",service="generator",code="RESOURCE_EXHAUSTED"}'
        values: 0+50x30
      - series: 'onbrief_calls_total{namespace="ads",release="a",service="embedder",code="INVALID_ARGUMENT"}'
        values: 0+100x30
    alert_rule_test:
      - eval_time: 5m
        alertname: OnbriefCallsFailing
      - eval_time: 25m
        alertname: OnbriefCallsFailing
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: critical, service: judge}
            exp_annotations:
              summary: Over 5% of calls to the judge fail.
              runbook: docs/monitoring.md#onbriefcallsfailing
      - eval_time: 25m
        alertname: OnbriefRefusingCalls
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: warning, service: generator}
            exp_annotations:
              summary: The generator refuses over 20% of its calls.
              runbook: docs/monitoring.md#onbriefrefusingcalls
  - name: a blip is no trouble
    interval: 1m
    input_series:
      - series: 'onbrief_trouble{namespace="ads",release="a",part="the database"}'
        values: 0 1 0 0 1x10
    alert_rule_test:
      - eval_time: 2m
        alertname: OnbriefTrouble
      - eval_time: 8m
        alertname: OnbriefTrouble
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: critical, part: the database}
            exp_annotations:
              summary: The orchestrator has trouble with the database.
              runbook: docs/monitoring.md#onbrieftrouble
  - name: a long queue is stalled only if nothing is under way
    interval: 1m
    input_series:
      - series: 'onbrief_runs_waiting{namespace="ads",release="a"}'
        values: 500x40
      - series: 'onbrief_runs_in_flight{namespace="ads",release="a"}'
        values: 32x15 0x25
    alert_rule_test:
      - eval_time: 15m
        alertname: OnbriefQueueStalled
      - eval_time: 30m
        alertname: OnbriefQueueStalled
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: warning}
            exp_annotations:
              summary: Runs are waiting, and none is under way.
              runbook: docs/monitoring.md#onbriefqueuestalled
  - name: runs that end in errors
    interval: 1m
    input_series:
      - series: 'onbrief_runs_total{namespace="ads",release="a",stop_reason="STOP_REASON_MAX_IMAGES"}'
        values: 0+10x70
      - series: 'onbrief_runs_total{namespace="ads",release="a",stop_reason="STOP_REASON_ERROR"}'
        values: 0x30 0+5x40
    alert_rule_test:
      - eval_time: 30m
        alertname: OnbriefRunsFailing
      - eval_time: 60m
        alertname: OnbriefRunsFailing
        exp_alerts:
          - exp_labels: {namespace: ads, release: a, severity: warning}
            exp_annotations:
              summary: Over 10% of runs end in an error.
              runbook: docs/monitoring.md#onbriefrunsfailing
  - name: a paused queue is no reason to scale
    interval: 1m
    input_series:
      - {series: 'onbrief_runs_in_flight{namespace="ads",release="a"}', values: 3x10}
      - {series: 'onbrief_runs_waiting{namespace="ads",release="a"}', values: 40x10}
      - {series: 'onbrief_queue_paused{namespace="ads",release="a"}', values: 0x4 1x5}
    promql_expr_test:
      - expr: sum(onbrief:work{service="orchestrator"})
        eval_time: 3m
        exp_samples: [{value: 43}]
      - expr: sum(onbrief:work{service="orchestrator"})
        eval_time: 8m
        exp_samples: [{value: 3}]
