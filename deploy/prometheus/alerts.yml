groups:
  - name: a2a-gateway
    rules:
      - alert: A2AGatewayDown
        expr: (max(up{job="a2a-gateway"}) or vector(0)) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No gateway answers a scrape.
          description: Read the gateway's log, and check that Prometheus can reach its admin port.

      - alert: A2AReplicaDown
        expr: up{job="a2a-gateway"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers no scrape."
          description: Read its log. A config that running gateways refused also keeps a new one from starting.

      - alert: A2AAgentDown
        # An agent of which Consul lists no instance has no health series at all.
        expr: max by (agent) (a2a_gateway_upstream_healthy or 0 * a2a_gateway_card_loaded) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No instance of {{ $labels.agent }} is healthy.
          description: Run `a2a-gateway doctor`.

      - alert: A2ACircuitOpen
        expr: min by (agent, upstream) (a2a_gateway_upstream_circuit{state="closed"}) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.upstream }} of {{ $labels.agent }} keep failing.
          description: Read that instance's log.

      - alert: A2ACallsFailing
        expr: |-
          sum by (agent) (rate(a2a_gateway_faults_total[5m]))
            / sum by (agent) (rate(a2a_gateway_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of calls to {{ $labels.agent }} fail.
          description: Find the reason on the dashboard, then run `a2a-gateway why` on a request id.

      - alert: A2AAgentRejectsGateway
        expr: sum by (agent) (increase(a2a_gateway_faults_total{reason="agent_rejected_gateway"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} refused the gateway's credential."
          description: Check the agent's `upstreamAuth`.

      - alert: A2ABadCredentials
        expr: sum(rate(a2a_gateway_refusals_total{reason=~"bad_credential|throttled"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than one bad credential a second is being refused.
          description: The audit log has the addresses. A caller may have missed a rotation.

      - alert: A2AQuotaNearlySpent
        expr: |-
          max by (limit, kind, period, subject) (a2a_gateway_quota_used{period=~"day|month"})
            / (max by (limit, kind, period, subject) (a2a_gateway_quota_limit) > 0) > 0.9
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.subject }} has used over 90% of its {{ $labels.kind }} for the {{ $labels.period }}."
          description: Tell them, or raise the limit {{ $labels.limit }}.

      - alert: A2ACardMissing
        expr: min by (agent) (a2a_gateway_card_loaded) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} has no card, so its calls are refused."
          description: Run `a2a-gateway doctor`.

      - alert: A2AWeakerCardHeld
        expr: max by (agent) (a2a_gateway_card_held) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} published a card that asks for less security."
          description: Read `a2a-gateway card diff {{ $labels.agent }}`, and accept it if it is meant.

      - alert: A2ASkillsChangedQuietly
        expr: sum by (agent) (increase(a2a_gateway_card_changes_total{change="skills_without_version"}[1h])) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.agent }} changed its skills but not its version."
          description: Ask the agent's owner whether that was meant.

      - alert: A2ACertificateExpiring
        expr: min by (kind, name) (a2a_gateway_expiry_timestamp_seconds{kind!="crl"} - time()) / 86400 < 14
        labels: { severity: warning }
        annotations:
          summary: The certificate {{ $labels.name }} expires within 14 days.
          description: Replace the file; the gateway reloads it. If the kind is `client`, that caller must start to use a newer certificate.

      - alert: A2ACrlExpiring
        expr: min by (name) (a2a_gateway_expiry_timestamp_seconds{kind="crl"} - time()) / 3600 < 12
        labels: { severity: warning }
        annotations:
          summary: The revocation list {{ $labels.name }} expires within 12 hours.
          description: Fetch a newer one from the CA.

      - alert: A2AStoreFailing
        expr: sum(rate(a2a_gateway_store_errors_total[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The store keeps failing.
          description: Check Redis, or the disk that holds `data`.

      - alert: A2AReloadFailed
        expr: min(a2a_gateway_last_reload_successful) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config on disk is not in force, or only in part.
          description: Run `a2a-gateway check`.

      - alert: A2AConfigFault
        expr: max(a2a_gateway_config_faults) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A deny or limit names something that does not exist, or an org's CA or CRL cannot be used.
          description: Run `a2a-gateway doctor`.

      - alert: A2AAuditLinesDropped
        expr: sum(increase(a2a_gateway_dropped_lines_total{log="audit"}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Audit lines were lost.
          description: Free space on the disk, or restart whatever reads the log.

      - alert: A2AGatewayBusy
        expr: max by (instance) (rate(a2a_gateway_process_cpu_seconds_total[5m])) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses most of the one core that it can."
          description: Add a replica.
