# The thresholds are starting points. Set the two for latency from what your users will wait.
groups:
  - name: slotwise
    rules:
      - alert: SlotwiseDown
        expr: up{job="slotwise"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: SlotwiseGatewayDown
        expr: up{job="gateway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The gateway {{ $labels.instance }} cannot be scraped"

      - alert: SlotwiseStalled
        expr: min_over_time(llamacpp:requests_deferred[10m]) > 0 and increase(llamacpp:n_decode_total[10m]) == 0
        labels: {severity: critical}
        annotations:
          summary: "Requests wait on {{ $labels.instance }}, but no step has finished for 10 minutes"

      - alert: SlotwiseStepsFailing
        expr: increase(slotwise_failed_steps_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The engine on {{ $labels.instance }} failed a step: see its log"

      - alert: SlotwiseServerErrors
        expr: sum by (instance) (rate(slotwise_requests_total{status="500"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering 500: see its log"

      - alert: SlotwiseRefusing
        expr: sum by (instance) (rate(slotwise_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.instance }} keeps filling: add a replica"

      - alert: SlotwiseLongQueue
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(slotwise_queue_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 waits over 10 s for a slot on {{ $labels.instance }}: raise -np, or add a replica"

      - alert: SlotwiseSlowFirstToken
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(slotwise_first_token_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 waits over 30 s for its first token on {{ $labels.instance }}"

      - alert: SlotwisePoolTooSmall
        expr: rate(slotwise_preemptions_total[10m]) / rate(slotwise_first_token_seconds_count[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sets aside over one request in 10: unless priorities do that, raise -c"

      - alert: SlotwiseModelFailing
        expr: increase(slotwise_model_events_total{event="failure"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} crashed or failed to load on {{ $labels.instance }}: see its log"
