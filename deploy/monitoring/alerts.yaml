# Prometheus alerts for monitor mode. For the Prometheus Operator, this is a PrometheusRule's spec.
groups:
  - name: nettrace
    rules:
      - alert: NettraceIncident
        expr: sum by (cause, service) (nettrace_incidents_failing) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Requests{{ with $labels.service }} to {{ . }}{{ end }} keep failing: {{ $labels.cause }}.'
          description: "`nettrace fleet check --recent` has the evidence and the fix."

      # Each ratio also asks for several failures, since one in a quiet cluster is a large share.
      - alert: NettraceDnsUnanswered
        expr: |
          sum(rate(nettrace_dns_unanswered_total{side="client"}[5m]))
            / sum(rate(nettrace_dns_queries_total{side="client"}[5m])) > 0.02
          and sum(increase(nettrace_dns_unanswered_total{side="client"}[5m])) >= 10
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of DNS queries get no answer."
          description: "`nettrace fleet dns --recent` says why."

      - alert: NettraceDnsSlow
        expr: |
          histogram_quantile(0.99, sum by (replica, le) (
            rate(nettrace_dns_latency_seconds_bucket{side="client", replica!=""}[5m])
          )) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The DNS replica at {{ $labels.replica }} takes over 0.5 s for one query in a hundred."
          description: "`nettrace fleet dns NAME` times each step of a look-up."

      - alert: NettraceServiceFailing
        expr: |
          sum by (service) (rate(nettrace_connections_failed_total{side="client"}[5m]))
            / sum by (service) (rate(nettrace_connections_total{side="client"}[5m])) > 0.05
          and sum by (service) (increase(nettrace_connections_failed_total{side="client"}[5m])) >= 10
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of connections to {{ $labels.service }} fail."
          description: "`nettrace fleet check --recent` says why."

      - alert: NettraceLosingEvents
        expr: rate(nettrace_lost_events_total[5m]) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot keep up, and may miss failures."
          description: "Raise its CPU limit."
