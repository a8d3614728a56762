# For one installation. Every process reports the installation's state, so those gauges are merged
# with `max` or `min`; counters are per process, and are summed.
groups:
  - name: ledgerhook
    rules:
      - alert: LedgerhookBooksBroken
        expr: max(ledgerhook_failed_checks) > 0
        labels: {severity: page}
        annotations:
          summary: "The ledger fails {{ $value }} verify checks."
          runbook: docs/operations.md#ledgerhookbooksbroken

      - alert: LedgerhookDown
        expr: absent(ledgerhook_database_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No Ledgerhook process responds to Prometheus."
          runbook: docs/operations.md#ledgerhookdown

      - alert: LedgerhookDatabaseDown
        expr: ledgerhook_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot write to PostgreSQL."
          runbook: docs/operations.md#ledgerhookdatabasedown

      - alert: LedgerhookQueueUnserved
        expr: max by (queue) (ledgerhook_queue_workers) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No worker serves the queue {{ $labels.queue }}."
          runbook: docs/operations.md#ledgerhookqueueunserved

      - alert: LedgerhookBacklogOld
        expr: >-
          max by (queue) (ledgerhook_queue_oldest_due_seconds) > 120
          or max by (provider) (ledgerhook_provider_oldest_unfinished_seconds) > 600
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "A job of {{ $labels.queue }}{{ $labels.provider }} has been waiting for {{ $value | humanizeDuration }}."
          runbook: docs/operations.md#ledgerhookbacklogold

      - alert: LedgerhookRequestsFailing
        expr: |
          sum(rate(ledgerhook_request_seconds_count{status=~"5.."}[5m]))
            / sum(rate(ledgerhook_request_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx."
          runbook: docs/operations.md#ledgerhookrequestsfailing

      - alert: LedgerhookOverloaded
        expr: sum(rate(ledgerhook_requests_shed_total{reason="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Servers are rejecting requests at their limits."
          runbook: docs/operations.md#ledgerhookoverloaded

      - alert: LedgerhookBadSignatures
        expr: sum by (provider) (increase(ledgerhook_bad_signatures_total[15m])) > 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Webhooks for {{ $labels.provider }} fail authentication."
          runbook: docs/operations.md#ledgerhookbadsignatures

      - alert: LedgerhookCallsFailing
        expr: |
          sum by (host) (rate(ledgerhook_call_seconds_count{outcome=~"5xx|429|no_reply"}[10m]))
            / sum by (host) (rate(ledgerhook_call_seconds_count[10m])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.host }} fail."
          runbook: docs/operations.md#ledgerhookcallsfailing

      - alert: LedgerhookJobsParked
        expr: max by (queue) (ledgerhook_queue_parked) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} jobs on {{ $labels.queue }} are dead-lettered."
          runbook: docs/operations.md#ledgerhookjobsparked

      - alert: LedgerhookMoneyUnapplied
        expr: max by (currency) (ledgerhook_unapplied_minor) > 0
        for: 1d
        labels: {severity: ticket}
        annotations:
          summary: "Cases have held money in {{ $labels.currency }} for a day."
          runbook: docs/operations.md#ledgerhookmoneyunapplied

      - alert: LedgerhookUpkeepFailing
        expr: max by (step) (ledgerhook_upkeep_failing) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The maintenance task {{ $labels.step }} fails."
          runbook: docs/operations.md#ledgerhookupkeepfailing

      - alert: LedgerhookUpkeepStalled
        expr: min(ledgerhook_tick_age_seconds) > 300 or min(ledgerhook_verify_age_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The last maintenance run or verify finished {{ $value | humanizeDuration }} ago."
          runbook: docs/operations.md#ledgerhookupkeepstalled

      # Some cards are always declined and some wallets empty, so those causes have a threshold.
      - alert: LedgerhookRenewalsFailing
        expr: >-
          max by (cause) (ledgerhook_failing_renewals{cause!~"charge_declined|insufficient_funds|customer_suspended|retries_exhausted"}) > 0
          or max by (cause) (ledgerhook_failing_renewals{cause=~"charge_declined|insufficient_funds"})
          > on () group_left () 0.02 * (max(ledgerhook_enabled_renewals) or vector(0))
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} renewals are failing with {{ $labels.cause }}."
          runbook: docs/operations.md#ledgerhookrenewalsfailing

      - alert: LedgerhookLeftPaused
        expr: max by (provider) (ledgerhook_provider_paused) == 1
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: "The provider {{ $labels.provider }} has been paused for two hours."
          runbook: docs/operations.md#ledgerhookleftpaused

      - alert: LedgerhookProviderHeld
        expr: max by (provider) (ledgerhook_provider_held) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Refunds and charges at {{ $labels.provider }} still wait for the recovery after a restore."
          runbook: docs/operations.md#ledgerhookproviderheld

      - alert: LedgerhookPurgeBlocked
        expr: max by (endpoint) (ledgerhook_endpoint_blocking_purge) == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The disabled endpoint {{ $labels.endpoint }} blocks the purge of events."
          runbook: docs/operations.md#ledgerhookpurgeblocked

      - alert: LedgerhookLeftInMaintenance
        expr: max(ledgerhook_maintenance) == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "Maintenance mode has been on for an hour."
          runbook: docs/operations.md#ledgerhookleftinmaintenance
