# Alert rules for one cluster, whose nodes are scraped by a job named `cronce`. In prometheus.yml:
#
#   rule_files: [alerts.yml]
#   scrape_configs:
#     - job_name: cronce
#       authorization: { credentials_file: cronce-read-token }  # if tokens are set
#       static_configs:
#         - targets: ["host-a:7070", "host-b:7070"]
#
# After a change, run `promtool test rules alerts.test.yml`.

groups:
  # Alerts on the whole cluster. Every node reports the same problems, so `max` makes one alert of them.
  - name: cronce-cluster
    rules:
      # Every kind but those of the next rule: no_node, node, stalled, overdue and failing.
      - alert: CronceProblem
        expr: max by (kind, type) (cronce_problems{job="cronce", kind!~"disagreement|retrying|slow"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "cronce reports {{ $labels.kind }}{{ with $labels.type }} for {{ . }}{{ end }}"
          description: The problem has lasted 5 minutes. `cronce status` gives the details.

      # These often pass by themselves. A rolling deploy that changes a schedule shows a disagreement until it ends.
      - alert: CronceLingeringProblem
        expr: max by (kind, type) (cronce_problems{job="cronce", kind=~"disagreement|retrying|slow"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "cronce reports {{ $labels.kind }}{{ with $labels.type }} for {{ . }}{{ end }}"
          description: The problem has lasted 30 minutes. `cronce status` gives the details.

      # `absent` also covers a scrape job that has no targets left, or another name.
      - alert: CronceNoNodeScraped
        expr: absent(up{job="cronce"} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No cronce node can be scraped
          description: >-
            Jobs may not be running, and their problems go unreported. Check the nodes, then the scrape job's targets
            and token.

      # Each node counts its own attempts, so these are summed. Interrupted and cancelled ones are left out, since an
      # operator ended them. The floor of 5 keeps rare jobs quiet, and `for` outlasts the window so that one burst passes.
      - alert: CronceAttemptsFailing
        expr: |
          (
            sum by (type) (increase(cronce_attempts_total{job="cronce", outcome=~"failed|timed_out|lost"}[10m])) >= 5
          )
          / sum by (type) (increase(cronce_attempts_total{job="cronce", outcome!~"interrupted|cancelled|snoozed"}[10m]))
          > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.type }} fail"
          description: >-
            They failed, timed out or were lost, though retries may still succeed. See
            `cronce jobs list --type {{ $labels.type }}`, then `cronce jobs logs ID`.

      # How old a success and how long a wait you can accept depend on the type, so write such rules for each.
      #
      # The timestamp is 0 while no success is stored, so this also fires for a type that has never succeeded.
      # - alert: BackupIsStale
      #   expr: time() - max by (type) (cronce_last_success_timestamp_seconds{job="cronce", type="backup"}) > 26 * 3600
      #   for: 5m
      #
      # A quantile is an estimate between two bucket bounds, so take a bound as the limit: 1, 5, 15, 60, 300, 900, 3600.
      # The histogram has only jobs that have started. The second half covers those that are still waiting.
      # - alert: EmailWaitsTooLong
      #   expr: |
      #     histogram_quantile(0.95, sum by (type, le) (rate(cronce_wait_seconds_bucket{job="cronce", type="email"}[10m]))) > 60
      #     or max by (type) (cronce_oldest_wait_seconds{job="cronce", type="email"}) > 300
      #   for: 15m

  # One alert for each node.
  - name: cronce-nodes
    rules:
      # A draining node has closed its port, so keep `for` above your longest drain. A node without its database is
      # not ready either; the next rule reports that.
      - alert: CronceNodeDown
        expr: up{job="cronce"} == 0 or (cronce_ready{job="cronce"} == 0 unless cronce_database_up{job="cronce"} == 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "cronce on {{ $labels.instance }} is down or not ready"
          description: If the node answers, its /readyz gives the reason. If not, check its supervisor and its log.

      - alert: CronceDatabaseUnreachable
        expr: cronce_database_up{job="cronce"} == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "cronce on {{ $labels.instance }} cannot read its database"
          description: >-
            The database is away, or too slow to answer. Do not restart the node: it reconnects by itself, but cannot
            start without the database.

      # Only a node with [redis] has this series.
      - alert: CronceRedisUnreachable
        expr: cronce_redis_up{job="cronce"} == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "cronce on {{ $labels.instance }} cannot reach Redis"
          description: Jobs with a lock cannot run on this node, nor can schedules if Redis is all that hosts share.

      - alert: CronceLogLinesDropped
        expr: increase(cronce_log_lines_dropped_total{job="cronce"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "cronce on {{ $labels.instance }} is dropping log lines"
          description: Its log has gaps in the last 15 minutes. Check that whatever reads its stderr keeps up.
