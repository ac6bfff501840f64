# promtool test rules deploy/prometheus/rules_test.yml
# A check without exp_alerts expects silence.
rule_files: [rules.yml]
evaluation_interval: 30s
tests:
  - name: a takeover is no outage
    interval: 30s
    input_series:
      - series: 'cdcrelay_active{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 1x9 stale
      - series: 'cdcrelay_active{job="relay", instance="b", database="shop", slot="cdcrelay_shop"}'
        values: 0x10 1x20
    alert_rule_test:
      - eval_time: 6m
        alertname: CdcrelayNoActiveRelay
      - eval_time: 7m
        alertname: CdcrelayNoActiveRelay
      - eval_time: 8m
        alertname: CdcrelayNoActiveRelay

  - name: a relay whose instances are all gone is remembered, beside one that works
    interval: 30s
    input_series:
      - series: 'cdcrelay_active{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 1x9 stale
      - series: 'cdcrelay_active{job="relay", instance="b", database="billing", slot="cdcrelay_billing"}'
        values: 1x130
    alert_rule_test:
      - eval_time: 5m
        alertname: CdcrelayNoActiveRelay
      - eval_time: 1h
        alertname: CdcrelayNoActiveRelay
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "No instance relays shop (slot cdcrelay_shop)"
              runbook_url: docs/operations.md#no-active-relay

  - name: an instance that is only now and then active does not count
    interval: 30s
    input_series:
      - series: 'cdcrelay_active{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1
    alert_rule_test:
      - eval_time: 5m
        alertname: CdcrelayNoActiveRelay
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "No instance relays shop (slot cdcrelay_shop)"
              runbook_url: docs/operations.md#no-active-relay

  - name: a block names its cause
    interval: 30s
    input_series:
      - series: 'cdcrelay_blocked{job="relay", instance="a", database="shop", slot="cdcrelay_shop", cause="gap"}'
        values: 0x3 1x9 0x9
      - series: 'cdcrelay_blocked{job="relay", instance="a", database="shop", slot="cdcrelay_shop", cause="kafka"}'
        values: 0x23
    alert_rule_test:
      - eval_time: 2m
        alertname: CdcrelayBlocked
      - eval_time: 4m
        alertname: CdcrelayBlocked
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical, cause: gap}
            exp_annotations:
              summary: "The relay of shop (slot cdcrelay_shop) is blocked by: gap"
              runbook_url: docs/operations.md#blocked
      - eval_time: 8m
        alertname: CdcrelayBlocked

  - name: a wait that lasts names its cause
    interval: 30s
    input_series:
      - series: 'cdcrelay_waiting{job="relay", instance="a", database="shop", slot="cdcrelay_shop", on="kafka", cause="quota"}'
        values: 1x6 stale
      - series: 'cdcrelay_waiting{job="relay", instance="a", database="shop", slot="cdcrelay_shop", on="ledger", cause="ledger_full"}'
        values: _x8 1x4 stale
      - series: 'cdcrelay_lag_seconds{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 120x6 stale
    alert_rule_test:
      - eval_time: 3m
        alertname: CdcrelayStalled
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "Events of shop (slot cdcrelay_shop) are 2m 0s behind, because of: quota"
              runbook_url: docs/operations.md#stalled
      - eval_time: 3m
        alertname: CdcrelayLedgerUnwritable
      - eval_time: 6m
        alertname: CdcrelayLedgerUnwritable
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical, cause: ledger_full}
            exp_annotations:
              summary: "The relay of shop (slot cdcrelay_shop) cannot write its ledger: ledger_full"
              runbook_url: docs/operations.md#ledger-unwritable

  - name: an old event stalls
    interval: 30s
    input_series:
      - series: 'cdcrelay_oldest_unsettled_age_seconds{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0+30x6 0x5
      - series: 'cdcrelay_lag_seconds{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x12
      - series: 'cdcrelay_oldest_unsettled_age_seconds{job="relay", instance="b", database="shop", slot="cdcrelay_shop"}'
        values: 0x12
    alert_rule_test:
      - eval_time: 2m
        alertname: CdcrelayStalled
      - eval_time: 3m
        alertname: CdcrelayStalled
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "Events of shop (slot cdcrelay_shop) are 3m 0s behind"
              runbook_url: docs/operations.md#stalled
      - eval_time: 4m
        alertname: CdcrelayStalled

  - name: a silent stream stalls, though the relay holds no event
    interval: 30s
    input_series:
      - series: 'cdcrelay_oldest_unsettled_age_seconds{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x10
      - series: 'cdcrelay_lag_seconds{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0+30x10
    alert_rule_test:
      - eval_time: 4m
        alertname: CdcrelayStalled
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "Events of shop (slot cdcrelay_shop) are 4m 0s behind"
              runbook_url: docs/operations.md#stalled

  - name: WAL beyond the budget alerts once for all instances
    interval: 30s
    input_series:
      - series: 'cdcrelay_slot_retained_wal_bytes{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 4294967296x19 6442450944x20
      - series: 'cdcrelay_slot_retained_wal_bytes{job="relay", instance="b", database="shop", slot="cdcrelay_shop"}'
        values: 4294967296x19 6442450944x20
    alert_rule_test:
      - eval_time: 9m
        alertname: CdcrelayWALHeld
      - eval_time: 16m
        alertname: CdcrelayWALHeld
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "The slot cdcrelay_shop of shop holds 6GiB of WAL"
              runbook_url: docs/operations.md#wal-held

  - name: a slot is nearly lost with under a quarter left, and never without a limit
    interval: 30s
    input_series:
      - series: 'cdcrelay_slot_retained_wal_bytes{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 700x9 800x9
      - series: 'cdcrelay_slot_safe_wal_bytes{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 300x9 200x9
      - series: 'cdcrelay_slot_retained_wal_bytes{job="relay", instance="b", database="billing", slot="cdcrelay_billing"}'
        values: 9000x19
    alert_rule_test:
      - eval_time: 4m
        alertname: CdcrelaySlotNearlyLost
      - eval_time: 7m
        alertname: CdcrelaySlotNearlyLost
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "The slot cdcrelay_shop of shop has used three quarters of max_slot_wal_keep_size"
              runbook_url: docs/operations.md#slot-nearly-lost

  - name: dead letters are not counted once for each instance
    interval: 30s
    input_series:
      - series: 'cdcrelay_dead_letters{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x3 3x9 0x5
      - series: 'cdcrelay_dead_letters{job="relay", instance="b", database="shop", slot="cdcrelay_shop"}'
        values: 0x3 3x9 0x5
    alert_rule_test:
      - eval_time: 1m
        alertname: CdcrelayDeadLetters
      - eval_time: 4m
        alertname: CdcrelayDeadLetters
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: warning}
            exp_annotations:
              summary: "Parked events in shop (slot cdcrelay_shop): 3"
              runbook_url: docs/operations.md#dead-letters
      - eval_time: 8m
        alertname: CdcrelayDeadLetters

  - name: spooled events are reported until they are published
    interval: 1m
    input_series:
      - series: 'cdcrelay_spooled_events{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0 40x9 0x5
    alert_rule_test:
      - eval_time: 3m
        alertname: CdcrelaySpooling
      - eval_time: 8m
        alertname: CdcrelaySpooling
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "40 events of shop (slot cdcrelay_shop) wait in the spool, and are not published"
              runbook_url: docs/operations.md#spooling
      - eval_time: 13m
        alertname: CdcrelaySpooling

  - name: different settings are reported once a rollout should have ended
    interval: 1m
    input_series:
      - series: 'cdcrelay_settings_differ{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 10m
        alertname: CdcrelaySettingsDiffer
      - eval_time: 17m
        alertname: CdcrelaySettingsDiffer
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: warning}
            exp_annotations:
              summary: "The instances of shop (slot cdcrelay_shop) have different settings"
              runbook_url: docs/operations.md#settings-differ

  - name: a table that waits for more than a moment is reported
    interval: 30s
    input_series:
      - series: 'cdcrelay_tables_waiting{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0 1 0 1x9
      - series: 'cdcrelay_tables_with_lost_rows{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x12
    alert_rule_test:
      - eval_time: 1m
        alertname: CdcrelayTableNotRelayed
      - eval_time: 4m
        alertname: CdcrelayTableNotRelayed
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "A table of shop (slot cdcrelay_shop) is not relayed, or has lost rows: run cdcrelay status"
              runbook_url: docs/operations.md#a-table-is-not-relayed

  - name: lost events are reported at once, and until they are mended
    interval: 30s
    input_series:
      - series: 'cdcrelay_topics_with_lost_events{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x3 1x9 0x10
    alert_rule_test:
      - eval_time: 1m
        alertname: CdcrelayKafkaLostEvents
      - eval_time: 2m
        alertname: CdcrelayKafkaLostEvents
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "Kafka has lost events of shop (slot cdcrelay_shop): run cdcrelay verify --kafka"
              runbook_url: docs/operations.md#kafka-lost-events
      - eval_time: 8m
        alertname: CdcrelayKafkaLostEvents

  - name: the figures are missed once no instance has them
    interval: 30s
    input_series:
      - series: 'cdcrelay_database_up{job="relay", instance="a", database="shop", slot="cdcrelay_shop"}'
        values: 0x20
      - series: 'cdcrelay_database_up{job="relay", instance="b", database="shop", slot="cdcrelay_shop"}'
        values: 1x9 0x10
    alert_rule_test:
      - eval_time: 4m
        alertname: CdcrelayDatabaseUnreadable
      - eval_time: 8m
        alertname: CdcrelayDatabaseUnreadable
        exp_alerts:
          - exp_labels: {job: relay, database: shop, slot: cdcrelay_shop, severity: critical}
            exp_annotations:
              summary: "No instance can read the figures of shop (slot cdcrelay_shop)"
              runbook_url: docs/operations.md#database-unreadable
