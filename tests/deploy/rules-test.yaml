# Each alert is quiet at first, then fires. Series have one value a minute.
rule_files: [../../deploy/prometheus/rules.yaml]

tests:
  - name: one ready replica is enough, and a ready sensor is not
    interval: 1m
    input_series:
      - series: sensecert_ready{job="sensecert-reasoning", instance="a"}
        values: 1x10 0x10
      - series: sensecert_ready{job="sensecert-reasoning", instance="b"}
        values: 0x21
      - series: sensecert_ready{job="sensecert-sensor"}
        values: 1x21
    alert_rule_test:
      - {alertname: SensecertDown, eval_time: 10m}
      - alertname: SensecertDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No reasoning replica is ready.

  - name: callers' mistakes and redrawn shares are not errors
    interval: 1m
    input_series:
      - series: sensecert_requests_total{rpc="Certify", code="OK"}
        values: 0+100x40
      - series: sensecert_requests_total{rpc="Certify", code="INVALID_ARGUMENT"}
        values: 0+50x40
      - series: sensecert_requests_total{rpc="Sample", code="UNAVAILABLE"}
        values: 0+50x40
      - series: sensecert_requests_total{rpc="Certify", code="UNAVAILABLE"}
        values: 0+1x20 23+3x20
    alert_rule_test:
      - {alertname: SensecertErrors, eval_time: 20m}
      - alertname: SensecertErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 1% of requests fail through the service's own fault.

  - name: 4% over the objective, then 10%
    interval: 1m
    input_series:
      - series: sensecert_certify_duration_seconds_bucket{pipeline="signs", le="5.0"}
        values: 0+96x20 2010+90x20
      - series: sensecert_certify_duration_seconds_count{pipeline="signs"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: SensecertSlow, eval_time: 20m}
      - alertname: SensecertSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: signs}
            exp_annotations:
              summary: Over 5% of signs certificates take more than 5 s.

  - name: 24 places of 32 taken, then 30
    interval: 1m
    input_series:
      - series: sensecert_requests_in_flight{job="sensecert-reasoning"}
        values: 24x20 30x20
      - series: sensecert_requests_limit{job="sensecert-reasoning"}
        values: 32x41
    alert_rule_test:
      - {alertname: SensecertSaturated, eval_time: 20m}
      - alertname: SensecertSaturated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: sensecert-reasoning}
            exp_annotations:
              summary: Over 80% of the places in sensecert-reasoning are taken.

  - name: 2% refused, then 17%
    interval: 1m
    input_series:
      - series: sensecert_requests_total{rpc="Certify", code="OK"}
        values: 0+100x41
      - series: sensecert_requests_total{rpc="Certify", code="RESOURCE_EXHAUSTED"}
        values: 0+2x20 60+20x20
    alert_rule_test:
      - {alertname: SensecertRefusing, eval_time: 20m}
      - alertname: SensecertRefusing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of requests are refused for lack of room.

  - name: a jump counts, but not a share that was always high, nor one of few requests
    interval: 1m
    input_series:
      - series: sensecert_certificates_total{pipeline="signs", outcome="certified"}
        values: 0+90x120
      - series: sensecert_certificates_total{pipeline="signs", outcome="abstained"}
        values: 0+10x90 940+40x30
      - series: sensecert_certificates_total{pipeline="hard", outcome="certified"}
        values: 0+50x120
      - series: sensecert_certificates_total{pipeline="hard", outcome="abstained"}
        values: 0+50x120
      - series: sensecert_certificates_total{pipeline="rare", outcome="certified"}
        values: 0+1x120
      - series: sensecert_certificates_total{pipeline="rare", outcome="abstained"}
        values: 0x90 1+1x30
    alert_rule_test:
      - {alertname: SensecertAbstentionsJumped, eval_time: 90m}
      - alertname: SensecertAbstentionsJumped
        eval_time: 115m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: signs}
            exp_annotations:
              summary: Abstentions of signs are over 10 points above their usual share.

  - name: an update that never finishes
    interval: 1m
    input_series:
      - series: sensecert_pipeline_info{pipeline="signs", digest="old", instance="a"}
        values: 1x60
      - series: sensecert_pipeline_info{pipeline="signs", digest="old", instance="b"}
        values: 1x60
      - series: sensecert_pipeline_info{pipeline="signs", digest="new", instance="c"}
        values: _x20 1x40
    alert_rule_test:
      - {alertname: SensecertMixedVersions, eval_time: 40m}
      - alertname: SensecertMixedVersions
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: signs}
            exp_annotations:
              summary: Replicas have served different versions of signs for 30 minutes.

  - name: good reloads, then a bad one
    interval: 1m
    input_series:
      - series: sensecert_reloads_total{result="ok"}
        values: 0+1x20
      - series: sensecert_reloads_total{result="failed"}
        values: 0x10 1x10
    alert_rule_test:
      - {alertname: SensecertReloadFailed, eval_time: 10m}
      - alertname: SensecertReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, result: failed}
            exp_annotations:
              summary: A reload failed, and the old version is still serving.
