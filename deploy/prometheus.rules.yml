# Alerts over a monitor's /metrics, for those who page through Alertmanager. ../docs/runbook.md says what to do.
groups:
  - name: towpath
    rules:
      - alert: TowpathMonitorDown
        expr: absent(towpath_broker_up)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No monitor answers, so nobody is paged" }
      - alert: TowpathBrokerDown
        expr: towpath_broker_up == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "The monitor {{ $labels.node }} cannot use the broker" }
      - alert: TowpathNodeSilent
        expr: towpath_node_silent_seconds > 120 unless on () towpath_broker_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.node }} is silent" }
      - alert: TowpathForgedMessages
        expr: towpath_forged_messages > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.node }} has refused forged messages" }
      - alert: TowpathNodeProblems
        expr: towpath_node_problems > 0
        for: 1m
        labels: { severity: major }
        annotations: { summary: "A task of {{ $labels.node }} is failing" }
      - alert: TowpathShareHalted
        expr: towpath_share_halted > 0
        labels: { severity: major }
        annotations: { summary: "The share {{ $labels.subject }} is halted" }
      - alert: TowpathSubscriptionStalled
        expr: towpath_subscription_stalled > 0
        for: 2m
        labels: { severity: major }
        annotations: { summary: "{{ $labels.subject }} at {{ $labels.node }} is waiting or halted" }
      - alert: TowpathSubscriptionProblems
        expr: >-
          towpath_subscription_problems > 0
          unless towpath_subscription_stalled > 0
          unless towpath_failed_transfers > 0
          unless towpath_verify_differences > 0
        for: 6m
        labels: { severity: minor }
        annotations: { summary: "{{ $labels.subject }} at {{ $labels.node }} has a problem" }
      - alert: TowpathTransfersFailing
        expr: towpath_failed_transfers > 0
        for: 1m
        labels: { severity: major }
        annotations: { summary: "Transfers of {{ $labels.subject }} fail at {{ $labels.node }}" }
      - alert: TowpathLagging
        expr: towpath_lag_seconds > 1800
        labels: { severity: major }
        annotations: { summary: "{{ $labels.subject }} at {{ $labels.node }} is {{ $value | humanizeDuration }} behind" }
      - alert: TowpathCopyDiffers
        expr: towpath_verify_differences > 0
        labels: { severity: major }
        annotations: { summary: "{{ $labels.subject }} at {{ $labels.node }} differs from its source" }
      - alert: TowpathLettersInErr
        expr: towpath_letters_in_err > 0
        labels: { severity: major }
        annotations: { summary: "The mailbox {{ $labels.subject }} has letters in ERR" }
      - alert: TowpathDiskFull
        expr: towpath_disk_used_percent >= 90
        for: 5m
        labels: { severity: major }
        annotations: { summary: "{{ $labels.subject }} on {{ $labels.node }} is nearly full" }
      - alert: TowpathCriticalAlert
        expr: towpath_open_alerts{level="critical"} > 0
        for: 15m
        labels: { severity: critical }
        annotations: { summary: "The monitor has had critical alerts open for 15 minutes" }
