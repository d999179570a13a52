groups:
  - name: sensecert
    rules:
      # Calls that do work, as callers see them. A stream counts by its frames.
      - record: code:sensecert_requests:rate5m
        expr: |
          sum by (code) (rate(sensecert_requests_total{rpc=~"Certify|CertifyBatch|CertifyStreamFrame|Predict|Reason|ModelInfer"}[5m]))
      # A status has no series until it first occurs.
      - record: service:sensecert_errors:ratio_rate5m
        expr: |
          (sum(code:sensecert_requests:rate5m{code=~"INTERNAL|UNAVAILABLE"}) or vector(0))
          / sum(code:sensecert_requests:rate5m)
      - record: service:sensecert_refusals:ratio_rate5m
        expr: |
          (sum(code:sensecert_requests:rate5m{code="RESOURCE_EXHAUSTED"}) or vector(0))
          / sum(code:sensecert_requests:rate5m)
      - record: pipeline:sensecert_slow_certificates:ratio_rate5m
        expr: |
          1 - sum by (pipeline) (rate(sensecert_certify_duration_seconds_bucket{le="5.0"}[5m]))
          / sum by (pipeline) (rate(sensecert_certify_duration_seconds_count[5m]))
      - record: pipeline:sensecert_abstentions:ratio_rate10m
        expr: |
          sum by (pipeline) (rate(sensecert_certificates_total{outcome="abstained"}[10m]))
          / sum by (pipeline) (rate(sensecert_certificates_total[10m]))
      - record: job:sensecert_admission:ratio
        expr: sum by (job) (sensecert_requests_in_flight) / sum by (job) (sensecert_requests_limit)

      - alert: SensecertDown
        expr: absent(sensecert_ready{job="sensecert-reasoning"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No reasoning replica is ready.
      - alert: SensecertErrors
        expr: service:sensecert_errors:ratio_rate5m > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail through the service's own fault.
      - alert: SensecertSlow
        expr: pipeline:sensecert_slow_certificates:ratio_rate5m > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of {{ $labels.pipeline }} certificates take more than 5 s.
      - alert: SensecertSaturated
        expr: avg_over_time(job:sensecert_admission:ratio[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 80% of the places in {{ $labels.job }} are taken.
      - alert: SensecertRefusing
        expr: service:sensecert_refusals:ratio_rate5m > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are refused for lack of room.
      # The baseline ends half an hour ago, so that a jump does not hide itself.
      - alert: SensecertAbstentionsJumped
        expr: |
          pipeline:sensecert_abstentions:ratio_rate10m > 0.1
            + sum by (pipeline) (rate(sensecert_certificates_total{outcome="abstained"}[6h] offset 30m))
            / sum by (pipeline) (rate(sensecert_certificates_total[6h] offset 30m))
          and sum by (pipeline) (increase(sensecert_certificates_total[10m])) >= 50
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Abstentions of {{ $labels.pipeline }} are over 10 points above their usual share.
      - alert: SensecertMixedVersions
        expr: count by (pipeline) (count by (pipeline, digest) (sensecert_pipeline_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Replicas have served different versions of {{ $labels.pipeline }} for 30 minutes.
      - alert: SensecertReloadFailed
        expr: increase(sensecert_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload failed, and the old version is still serving.
