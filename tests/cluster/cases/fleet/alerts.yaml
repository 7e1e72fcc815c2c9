# For `promtool test rules`: each alert fires on its fault, and on nothing like it.
rule_files:
  - ../../../../deploy/monitoring/alerts.yaml
tests:
  - name: an incident that lasts, and one that heals
    interval: 1m
    input_series:
      - series: nettrace_incidents_failing{cause="no-endpoints", service="shop/cart", instance="a"}
        values: 1x10
      - series: nettrace_incidents_failing{cause="no-endpoints", service="shop/cart", instance="b"}
        values: 1x10
      - series: nettrace_incidents_failing{cause="no-listener", service="shop/pay", instance="a"}
        values: _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 5m
        alertname: NettraceIncident
        exp_alerts:
          - exp_labels: { severity: warning, cause: no-endpoints, service: shop/cart }
            exp_annotations:
              summary: "Requests to shop/cart keep failing: no-endpoints."
              description: "`nettrace fleet check --recent` has the evidence and the fix."

  - name: one query in ten is lost, and counted on both sides
    interval: 1m
    input_series:
      - series: nettrace_dns_queries_total{side="client"}
        values: 0+1000x20
      - series: nettrace_dns_unanswered_total{side="client"}
        values: 0+100x20
      - series: nettrace_dns_unanswered_total{side="server"}
        values: 0+100x20
    alert_rule_test:
      - eval_time: 15m
        alertname: NettraceDnsUnanswered
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 10% of DNS queries get no answer.
              description: "`nettrace fleet dns --recent` says why."

  - name: a quiet cluster loses one query a minute
    interval: 1m
    input_series:
      - series: nettrace_dns_queries_total{side="client"}
        values: 0+2x20
      - series: nettrace_dns_unanswered_total{side="client"}
        values: 0+1x20
    alert_rule_test:
      - eval_time: 15m
        alertname: NettraceDnsUnanswered

  - name: a slow replica, and a slow server that is none
    interval: 1m
    input_series:
      - series: nettrace_dns_latency_seconds_bucket{side="client", replica="10.0.0.5", le="0.5"}
        values: 0+90x20
      - series: nettrace_dns_latency_seconds_bucket{side="client", replica="10.0.0.5", le="1"}
        values: 0+100x20
      - series: nettrace_dns_latency_seconds_bucket{side="client", replica="10.0.0.5", le="+Inf"}
        values: 0+100x20
      - series: nettrace_dns_latency_seconds_bucket{side="client", le="1"}
        values: 0+50x20
      - series: nettrace_dns_latency_seconds_bucket{side="client", le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - eval_time: 15m
        alertname: NettraceDnsSlow
        exp_alerts:
          - exp_labels: { severity: warning, replica: 10.0.0.5 }
            exp_annotations:
              summary: The DNS replica at 10.0.0.5 takes over 0.5 s for one query in a hundred.
              description: "`nettrace fleet dns NAME` times each step of a look-up."

  - name: one Service fails beside a busy one with rare failures
    interval: 1m
    input_series:
      - series: nettrace_connections_total{side="client", service="shop/cart"}
        values: 0+100x20
      - series: nettrace_connections_failed_total{side="client", service="shop/cart"}
        values: 0+50x20
      - series: nettrace_connections_total{side="client", service="shop/front"}
        values: 0+100000x20
      - series: nettrace_connections_failed_total{side="client", service="shop/front"}
        values: 0+50x20
    alert_rule_test:
      - eval_time: 15m
        alertname: NettraceServiceFailing
        exp_alerts:
          - exp_labels: { severity: critical, service: shop/cart }
            exp_annotations:
              summary: 50% of connections to shop/cart fail.
              description: "`nettrace fleet check --recent` says why."

  - name: steady loss of events, and one burst
    interval: 1m
    input_series:
      - series: nettrace_lost_events_total{instance="a"}
        values: 0+10x30
      - series: nettrace_lost_events_total{instance="b"}
        values: 0x10 500x20
    alert_rule_test:
      - eval_time: 25m
        alertname: NettraceLosingEvents
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: The agent at a cannot keep up, and may miss failures.
              description: Raise its CPU limit.
