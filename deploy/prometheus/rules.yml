# A relay is one (namespace, job, database, slot), however many instances it has.
groups:
  - name: cdcrelay
    rules:
      # The two budgets to fit to your database.
      - record: cdcrelay:lag_budget:seconds
        expr: vector(60)
      - record: cdcrelay:wal_budget:bytes
        expr: vector(5 * 1024 ^ 3)

      # The first half remembers a relay whose every instance is gone. The average catches one that keeps reconnecting.
      - alert: CdcrelayNoActiveRelay
        expr: |
          group by (namespace, job, database, slot) (last_over_time(cdcrelay_active[1d]))
          unless sum by (namespace, job, database, slot) (avg_over_time(cdcrelay_active[2m])) >= 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No instance relays {{ $labels.database }} (slot {{ $labels.slot }})"
          runbook_url: docs/operations.md#no-active-relay

      - alert: CdcrelayBlocked
        expr: max by (namespace, job, database, slot, cause) (cdcrelay_blocked) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The relay of {{ $labels.database }} (slot {{ $labels.slot }}) is blocked by: {{ $labels.cause }}"
          runbook_url: docs/operations.md#blocked

      - alert: CdcrelayStalled
        expr: |
          max by (namespace, job, database, slot) (
            cdcrelay_oldest_unsettled_age_seconds > scalar(cdcrelay:lag_budget:seconds)
            or cdcrelay_lag_seconds > scalar(cdcrelay:lag_budget:seconds)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Events of {{ $labels.database }} (slot {{ $labels.slot }}) are {{ $value | humanizeDuration }} behind
            {{- range printf "max by (cause) (cdcrelay_waiting{namespace=%q, job=%q, database=%q, slot=%q, cause!=''}) == 1"
            $labels.namespace $labels.job $labels.database $labels.slot | query }}, because of: {{ .Labels.cause }}{{ end }}
          runbook_url: docs/operations.md#stalled

      - alert: CdcrelayLedgerUnwritable
        expr: max by (namespace, job, database, slot, cause) (cdcrelay_waiting{on="ledger", cause!="ledger_slow"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The relay of {{ $labels.database }} (slot {{ $labels.slot }}) cannot write its ledger: {{ $labels.cause }}"
          runbook_url: docs/operations.md#ledger-unwritable

      - alert: CdcrelayWALHeld
        expr: max by (namespace, job, database, slot) (cdcrelay_slot_retained_wal_bytes) > scalar(cdcrelay:wal_budget:bytes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The slot {{ $labels.slot }} of {{ $labels.database }} holds {{ $value | humanize1024 }}B of WAL"
          runbook_url: docs/operations.md#wal-held

      - alert: CdcrelaySlotNearlyLost
        expr: min by (namespace, job, database, slot) (cdcrelay_slot_safe_wal_bytes < cdcrelay_slot_retained_wal_bytes / 3)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The slot {{ $labels.slot }} of {{ $labels.database }} has used three quarters of max_slot_wal_keep_size"
          runbook_url: docs/operations.md#slot-nearly-lost

      - alert: CdcrelaySpooling
        expr: max by (namespace, job, database, slot) (cdcrelay_spooled_events) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} events of {{ $labels.database }} (slot {{ $labels.slot }}) wait in the spool, and are not published"
          runbook_url: docs/operations.md#spooling

      - alert: CdcrelayKafkaLostEvents
        expr: max by (namespace, job, database, slot) (cdcrelay_topics_with_lost_events) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka has lost events of {{ $labels.database }} (slot {{ $labels.slot }}): run cdcrelay verify --kafka"
          runbook_url: docs/operations.md#kafka-lost-events

      - alert: CdcrelayTableNotRelayed
        expr: max by (namespace, job, database, slot) (cdcrelay_tables_waiting + cdcrelay_tables_with_lost_rows) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A table of {{ $labels.database }} (slot {{ $labels.slot }}) is not relayed, or has lost rows: run cdcrelay status"
          runbook_url: docs/operations.md#a-table-is-not-relayed

      - alert: CdcrelayDeadLetters
        expr: max by (namespace, job, database, slot) (cdcrelay_dead_letters) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Parked events in {{ $labels.database }} (slot {{ $labels.slot }}): {{ $value }}"
          runbook_url: docs/operations.md#dead-letters

      - alert: CdcrelaySettingsDiffer
        expr: max by (namespace, job, database, slot) (cdcrelay_settings_differ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The instances of {{ $labels.database }} (slot {{ $labels.slot }}) have different settings"
          runbook_url: docs/operations.md#settings-differ

      - alert: CdcrelayDatabaseUnreadable
        expr: max by (namespace, job, database, slot) (cdcrelay_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No instance can read the figures of {{ $labels.database }} (slot {{ $labels.slot }})"
          runbook_url: docs/operations.md#database-unreadable
