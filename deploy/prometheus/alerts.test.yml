# promtool test rules alerts.test.yml
# In each case the alert is quiet at 9m, and firing at 30m.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: up{job="a2a-gateway", instance="a"}
        values: 1x10 0x30
      - series: up{job="a2a-gateway", instance="b"}
        values: 0x40
    alert_rule_test:
      - { alertname: A2AGatewayDown, eval_time: 9m }
      - alertname: A2AGatewayDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No gateway answers a scrape.
              description: Read the gateway's log, and check that Prometheus can reach its admin port.

  - interval: 1m
    input_series:
      - series: up{job="a2a-gateway", instance="a"}
        values: 1x10 0x30
      - series: up{job="a2a-gateway", instance="b"}
        values: 1x40
    alert_rule_test:
      - { alertname: A2AReplicaDown, eval_time: 9m }
      - alertname: A2AReplicaDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: a2a-gateway, instance: a }
            exp_annotations:
              summary: a answers no scrape.
              description: Read its log. A config that running gateways refused also keeps a new one from starting.

  - interval: 1m
    input_series:
      - series: a2a_gateway_card_loaded{agent="unlisted"}
        values: 1x40
      - series: a2a_gateway_upstream_healthy{agent="unlisted", upstream="a"}
        values: 1x10 stale
      - series: a2a_gateway_upstream_healthy{agent="sales", upstream="a"}
        values: 1x10 0x30
      - series: a2a_gateway_upstream_healthy{agent="sales", upstream="b"}
        values: 0x40
    alert_rule_test:
      - { alertname: A2AAgentDown, eval_time: 9m }
      - alertname: A2AAgentDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, agent: sales }
            exp_annotations:
              summary: No instance of sales is healthy.
              description: Run `a2a-gateway doctor`.
          - exp_labels: { severity: critical, agent: unlisted }
            exp_annotations:
              summary: No instance of unlisted is healthy.
              description: Run `a2a-gateway doctor`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_upstream_circuit{agent="sales", upstream="a", state="closed"}
        values: 1x10 0x30
    alert_rule_test:
      - { alertname: A2ACircuitOpen, eval_time: 9m }
      - alertname: A2ACircuitOpen
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: sales, upstream: a }
            exp_annotations:
              summary: Calls to a of sales keep failing.
              description: Read that instance's log.

  - interval: 1m
    input_series:
      - series: a2a_gateway_faults_total{agent="sales", reason="agent_timeout"}
        values: 0+1x10 30+20x30
      - series: a2a_gateway_calls_total{agent="sales"}
        values: 0+100x41
    alert_rule_test:
      - { alertname: A2ACallsFailing, eval_time: 9m }
      - alertname: A2ACallsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, agent: sales }
            exp_annotations:
              summary: Over 5% of calls to sales fail.
              description: Find the reason on the dashboard, then run `a2a-gateway why` on a request id.

  - interval: 1m
    input_series:
      - series: a2a_gateway_faults_total{agent="sales", reason="agent_rejected_gateway"}
        values: 0x20 1x20
    alert_rule_test:
      - { alertname: A2AAgentRejectsGateway, eval_time: 9m }
      - alertname: A2AAgentRejectsGateway
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: sales }
            exp_annotations:
              summary: sales refused the gateway's credential.
              description: Check the agent's `upstreamAuth`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_refusals_total{reason="bad_credential"}
        values: 0+5x10 200+120x30
    alert_rule_test:
      - { alertname: A2ABadCredentials, eval_time: 9m }
      - alertname: A2ABadCredentials
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: More than one bad credential a second is being refused.
              description: The audit log has the addresses. A caller may have missed a rotation.

  - interval: 1m
    input_series:
      - series: a2a_gateway_quota_used{limit="plan", kind="messages", period="day", subject="acme", instance="a"}
        values: 60x10 95x30
      - series: a2a_gateway_quota_used{limit="plan", kind="messages", period="day", subject="acme", instance="b"}
        values: 60x10 95x30
      - series: a2a_gateway_quota_limit{limit="plan", kind="messages", period="day", subject="acme", instance="a"}
        values: 100x40
      - series: a2a_gateway_quota_limit{limit="plan", kind="messages", period="day", subject="acme", instance="b"}
        values: 100x40
    alert_rule_test:
      - { alertname: A2AQuotaNearlySpent, eval_time: 9m }
      - alertname: A2AQuotaNearlySpent
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: info, limit: plan, kind: messages, period: day, subject: acme }
            exp_annotations:
              summary: acme has used over 90% of its messages for the day.
              description: Tell them, or raise the limit plan.

  - interval: 1m
    input_series:
      - series: a2a_gateway_card_loaded{agent="sales"}
        values: 0 0 1x8 0x30
    alert_rule_test:
      - { alertname: A2ACardMissing, eval_time: 9m }
      - alertname: A2ACardMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, agent: sales }
            exp_annotations:
              summary: sales has no card, so its calls are refused.
              description: Run `a2a-gateway doctor`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_card_held{agent="sales"}
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: A2AWeakerCardHeld, eval_time: 9m }
      - alertname: A2AWeakerCardHeld
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: sales }
            exp_annotations:
              summary: sales published a card that asks for less security.
              description: Read `a2a-gateway card diff sales`, and accept it if it is meant.

  - interval: 1m
    input_series:
      - series: a2a_gateway_card_changes_total{agent="sales", change="skills_without_version"}
        values: 0x20 1x20
    alert_rule_test:
      - { alertname: A2ASkillsChangedQuietly, eval_time: 9m }
      - alertname: A2ASkillsChangedQuietly
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: info, agent: sales }
            exp_annotations:
              summary: sales changed its skills but not its version.
              description: Ask the agent's owner whether that was meant.

  - interval: 1m
    input_series:
      - series: a2a_gateway_expiry_timestamp_seconds{kind="ca", name="acme"}
        values: 1210800x40
    alert_rule_test:
      - { alertname: A2ACertificateExpiring, eval_time: 9m }
      - alertname: A2ACertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, kind: ca, name: acme }
            exp_annotations:
              summary: The certificate acme expires within 14 days.
              description: Replace the file; the gateway reloads it. If the kind is `client`, that caller must start to use a newer certificate.

  - interval: 1m
    input_series:
      - series: a2a_gateway_expiry_timestamp_seconds{kind="crl", name="acme"}
        values: 44400x40
    alert_rule_test:
      - { alertname: A2ACrlExpiring, eval_time: 9m }
      - alertname: A2ACrlExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, name: acme }
            exp_annotations:
              summary: The revocation list acme expires within 12 hours.
              description: Fetch a newer one from the CA.

  - interval: 1m
    input_series:
      - series: a2a_gateway_store_errors_total
        values: 0 1x9 2+3x30
    alert_rule_test:
      - { alertname: A2AStoreFailing, eval_time: 9m }
      - alertname: A2AStoreFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The store keeps failing.
              description: Check Redis, or the disk that holds `data`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_last_reload_successful
        values: 1x10 0x30
    alert_rule_test:
      - { alertname: A2AReloadFailed, eval_time: 9m }
      - alertname: A2AReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The config on disk is not in force, or only in part.
              description: Run `a2a-gateway check`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_config_faults
        values: 0x10 2x30
    alert_rule_test:
      - { alertname: A2AConfigFault, eval_time: 9m }
      - alertname: A2AConfigFault
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A deny or limit names something that does not exist, or an org's CA or CRL cannot be used.
              description: Run `a2a-gateway doctor`.

  - interval: 1m
    input_series:
      - series: a2a_gateway_dropped_lines_total{log="audit"}
        values: 0x20 7x20
    alert_rule_test:
      - { alertname: A2AAuditLinesDropped, eval_time: 9m }
      - alertname: A2AAuditLinesDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Audit lines were lost.
              description: Free space on the disk, or restart whatever reads the log.

  - interval: 1m
    input_series:
      - series: a2a_gateway_process_cpu_seconds_total{instance="a"}
        values: 0+10x10 160+57x30
    alert_rule_test:
      - { alertname: A2AGatewayBusy, eval_time: 9m }
      - alertname: A2AGatewayBusy
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a uses most of the one core that it can.
              description: Add a replica.
