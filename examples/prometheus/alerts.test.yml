# Run with `promtool test rules alerts.test.yml`.
#
# A series has one sample a minute, from 0m. `1x9` is ten samples of 1, and `0+2x9` is ten that rise by 2.

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: three nodes make one alert of a problem, which outlives one of them and ends with the problem
    interval: 1m
    input_series:
      - { series: 'cronce_problems{job="cronce", instance="a", kind="failing", type="backup"}', values: 1x6 stale }
      - { series: 'cronce_problems{job="cronce", instance="b", kind="failing", type="backup"}', values: 1x9 stale }
      - { series: 'cronce_problems{job="cronce", instance="c", kind="failing", type="backup"}', values: 1x9 stale }
      - { series: 'cronce_problems{job="cronce", instance="c", kind="failing", type=""}', values: 0x10 }
    alert_rule_test:
      - { alertname: CronceProblem, eval_time: 4m, exp_alerts: [] }
      - alertname: CronceProblem
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, kind: failing, type: backup }
            exp_annotations:
              summary: cronce reports failing for backup
              description: &problem The problem has lasted 5 minutes. `cronce status` gives the details.
      - alertname: CronceProblem
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, kind: failing, type: backup }
            exp_annotations:
              summary: cronce reports failing for backup
              description: *problem
      - { alertname: CronceProblem, eval_time: 10m, exp_alerts: [] }

  - name: three nodes make one alert of a lingering problem, which ends with the problem
    interval: 1m
    input_series:
      - { series: 'cronce_problems{job="cronce", instance="a", kind="disagreement", type="backup"}', values: 1x34 stale }
      - { series: 'cronce_problems{job="cronce", instance="b", kind="disagreement", type="backup"}', values: 1x34 stale }
      - { series: 'cronce_problems{job="cronce", instance="c", kind="disagreement", type="backup"}', values: 1x34 stale }
    alert_rule_test:
      - { alertname: CronceLingeringProblem, eval_time: 29m, exp_alerts: [] }
      - alertname: CronceLingeringProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, kind: disagreement, type: backup }
            exp_annotations:
              summary: cronce reports disagreement for backup
              description: &lingering The problem has lasted 30 minutes. `cronce status` gives the details.
      - { alertname: CronceLingeringProblem, eval_time: 35m, exp_alerts: [] }

  - name: each kind and type has its own alert, from one rule only
    interval: 1m
    input_series:
      - { series: 'cronce_problems{job="cronce", instance="a", kind="no_node", type="email"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="node", type=""}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="stalled", type="email"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="overdue", type="backup"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="failing", type="backup"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="failing", type="email"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="disagreement", type="backup"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="retrying", type="email"}', values: 1x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="slow", type="backup"}', values: 1x30 }
    alert_rule_test:
      - alertname: CronceProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, kind: no_node, type: email }
            exp_annotations:
              summary: cronce reports no_node for email
              description: *problem
          - exp_labels: { severity: critical, kind: node }
            exp_annotations:
              summary: cronce reports node
              description: *problem
          - exp_labels: { severity: critical, kind: stalled, type: email }
            exp_annotations:
              summary: cronce reports stalled for email
              description: *problem
          - exp_labels: { severity: critical, kind: overdue, type: backup }
            exp_annotations:
              summary: cronce reports overdue for backup
              description: *problem
          - exp_labels: { severity: critical, kind: failing, type: backup }
            exp_annotations:
              summary: cronce reports failing for backup
              description: *problem
          - exp_labels: { severity: critical, kind: failing, type: email }
            exp_annotations:
              summary: cronce reports failing for email
              description: *problem
      - alertname: CronceLingeringProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, kind: disagreement, type: backup }
            exp_annotations:
              summary: cronce reports disagreement for backup
              description: *lingering
          - exp_labels: { severity: warning, kind: retrying, type: email }
            exp_annotations:
              summary: cronce reports retrying for email
              description: *lingering
          - exp_labels: { severity: warning, kind: slow, type: backup }
            exp_annotations:
              summary: cronce reports slow for backup
              description: *lingering

  - name: counts of zero and a rolling deploy are silent
    interval: 1m
    input_series:
      - { series: 'cronce_problems{job="cronce", instance="a", kind="no_node", type=""}', values: 0x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="disagreement", type=""}', values: 0x30 }
      - { series: 'cronce_problems{job="cronce", instance="a", kind="disagreement", type="backup"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: CronceProblem, eval_time: 10m, exp_alerts: [] }
      - { alertname: CronceLingeringProblem, eval_time: 10m, exp_alerts: [] }
      - { alertname: CronceProblem, eval_time: 30m, exp_alerts: [] }
      - { alertname: CronceLingeringProblem, eval_time: 30m, exp_alerts: [] }

  - name: three nodes down make one alert, until one is back
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 0x9 1x10 }
      - { series: 'up{job="cronce", instance="b"}', values: 0x20 }
      - { series: 'up{job="cronce", instance="c"}', values: 0x20 }
    alert_rule_test:
      - { alertname: CronceNoNodeScraped, eval_time: 4m, exp_alerts: [] }
      - alertname: CronceNoNodeScraped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No cronce node can be scraped
              description: &unscraped >-
                Jobs may not be running, and their problems go unreported. Check the nodes, then the scrape job's
                targets and token.
      - { alertname: CronceNoNodeScraped, eval_time: 10m, exp_alerts: [] }
      - { alertname: CronceNoNodeScraped, eval_time: 20m, exp_alerts: [] }

  - name: a scrape job that loses its targets counts as down, whatever else is up
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 1x9 stale }
      - { series: 'up{job="other", instance="a"}', values: 1x20 }
    alert_rule_test:
      - { alertname: CronceNoNodeScraped, eval_time: 14m, exp_alerts: [] }
      - alertname: CronceNoNodeScraped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No cronce node can be scraped
              description: *unscraped

  - name: a scrape job that never had a target counts as down
    interval: 1m
    alert_rule_test:
      - alertname: CronceNoNodeScraped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No cronce node can be scraped
              description: *unscraped

  - name: failures of every sort are summed over nodes, for each type, until they stop
    interval: 1m
    input_series:
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="email", outcome="failed"}', values: 0+2x30 60x15 }
      - { series: 'cronce_attempts_total{job="cronce", instance="b", type="email", outcome="timed_out"}', values: 0+2x30 60x15 }
      - { series: 'cronce_attempts_total{job="cronce", instance="c", type="email", outcome="lost"}', values: 0+2x30 60x15 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="email", outcome="succeeded"}', values: 0+6x46 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="email", outcome="cancelled"}', values: 0+50x46 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="email", outcome="interrupted"}', values: 0+50x46 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="resize", outcome="succeeded"}', values: 0+500x46 }
    alert_rule_test:
      - { alertname: CronceAttemptsFailing, eval_time: 15m, exp_alerts: [] }
      - alertname: CronceAttemptsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, type: email }
            exp_annotations:
              summary: 50% of the attempts of email fail
              description: &attempts >-
                They failed, timed out or were lost, though retries may still succeed. See `cronce jobs list --type
                email`, then `cronce jobs logs ID`.
      - { alertname: CronceAttemptsFailing, eval_time: 40m, exp_alerts: [] }

  - name: a type that has only failures alerts
    interval: 1m
    input_series:
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="email", outcome="failed"}', values: 0+1x30 }
    alert_rule_test:
      - alertname: CronceAttemptsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, type: email }
            exp_annotations:
              summary: 100% of the attempts of email fail
              description: *attempts

  - name: a low share, a few failures, one burst, an idle type and stopped attempts are silent
    interval: 1m
    input_series:
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="low", outcome="failed"}', values: 0+2x30 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="low", outcome="succeeded"}', values: 0+8x30 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="few", outcome="failed"}', values: 0x4 1x4 2x4 3x4 4x4 5x4 6 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="burst", outcome="failed"}', values: 0x9 500x20 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="idle", outcome="failed"}', values: 70x30 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="stopped", outcome="cancelled"}', values: 0+9x30 }
      - { series: 'cronce_attempts_total{job="cronce", instance="a", type="stopped", outcome="interrupted"}', values: 0+9x30 }
    alert_rule_test:
      - { alertname: CronceAttemptsFailing, eval_time: 18m, exp_alerts: [] }
      - { alertname: CronceAttemptsFailing, eval_time: 25m, exp_alerts: [] }
      - { alertname: CronceAttemptsFailing, eval_time: 30m, exp_alerts: [] }

  - name: a node that is down, not ready, or one and then the other alerts until it is back
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 0x19 1 }
      - { series: 'up{job="cronce", instance="b"}', values: 1x20 }
      - { series: 'cronce_ready{job="cronce", instance="b"}', values: 0x19 1 }
      - { series: 'cronce_database_up{job="cronce", instance="b"}', values: 1x20 }
      - { series: 'up{job="cronce", instance="c"}', values: 1x7 0x11 1 }
      - { series: 'cronce_ready{job="cronce", instance="c"}', values: 0x7 stale }
    alert_rule_test:
      - { alertname: CronceNodeDown, eval_time: 14m, exp_alerts: [] }
      - alertname: CronceNodeDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: cronce, instance: a }
            exp_annotations:
              summary: cronce on a is down or not ready
              description: &down >-
                If the node answers, its /readyz gives the reason. If not, check its supervisor and its log.
          - exp_labels: { severity: warning, job: cronce, instance: b }
            exp_annotations:
              summary: cronce on b is down or not ready
              description: *down
          - exp_labels: { severity: warning, job: cronce, instance: c }
            exp_annotations:
              summary: cronce on c is down or not ready
              description: *down
      - { alertname: CronceNodeDown, eval_time: 20m, exp_alerts: [] }

  - name: a healthy node, a restart and another job's target are silent
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 1x20 }
      - { series: 'cronce_ready{job="cronce", instance="a"}', values: 1x20 }
      - { series: 'up{job="cronce", instance="b"}', values: 0x9 1x10 }
      - { series: 'up{job="other", instance="c"}', values: 0x20 }
    alert_rule_test:
      - { alertname: CronceNodeDown, eval_time: 9m, exp_alerts: [] }
      - { alertname: CronceNodeDown, eval_time: 20m, exp_alerts: [] }

  - name: a database outage alerts as that alone, until it ends, and a brief one is silent
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 1x20 }
      - { series: 'cronce_ready{job="cronce", instance="a"}', values: 0x19 1 }
      - { series: 'cronce_database_up{job="cronce", instance="a"}', values: 0x19 1 }
      - { series: 'cronce_database_up{job="cronce", instance="b"}', values: 1 1 0 0 1x16 }
    alert_rule_test:
      - { alertname: CronceDatabaseUnreachable, eval_time: 2m, exp_alerts: [] }
      - alertname: CronceDatabaseUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: cronce, instance: a }
            exp_annotations:
              summary: cronce on a cannot read its database
              description: &database >-
                The database is away, or too slow to answer. Do not restart the node: it reconnects by itself, but
                cannot start without the database.
      - { alertname: CronceNodeDown, eval_time: 19m, exp_alerts: [] }
      - { alertname: CronceDatabaseUnreachable, eval_time: 20m, exp_alerts: [] }

  - name: a Redis outage alerts until it ends, and a brief one is silent
    interval: 1m
    input_series:
      - { series: 'cronce_redis_up{job="cronce", instance="a"}', values: 0x9 1 }
      - { series: 'cronce_redis_up{job="cronce", instance="b"}', values: 1 1 0 0 1x6 }
    alert_rule_test:
      - { alertname: CronceRedisUnreachable, eval_time: 2m, exp_alerts: [] }
      - alertname: CronceRedisUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: cronce, instance: a }
            exp_annotations:
              summary: cronce on a cannot reach Redis
              description: &redis Jobs with a lock cannot run on this node, nor can schedules if Redis is all that hosts share.
      - { alertname: CronceRedisUnreachable, eval_time: 10m, exp_alerts: [] }

  - name: a node without Redis is silent
    interval: 1m
    input_series:
      - { series: 'up{job="cronce", instance="a"}', values: 1x10 }
    alert_rule_test:
      - { alertname: CronceRedisUnreachable, eval_time: 10m, exp_alerts: [] }

  - name: dropped lines alert for a while, but an old count and its reset by a restart do not
    interval: 1m
    input_series:
      - { series: 'cronce_log_lines_dropped_total{job="cronce", instance="a"}', values: 0x4 40x20 }
      - { series: 'cronce_log_lines_dropped_total{job="cronce", instance="b"}', values: 7x25 }
      - { series: 'cronce_log_lines_dropped_total{job="cronce", instance="c"}', values: 7x4 0x20 }
    alert_rule_test:
      - { alertname: CronceLogLinesDropped, eval_time: 4m, exp_alerts: [] }
      - alertname: CronceLogLinesDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: cronce, instance: a }
            exp_annotations:
              summary: cronce on a is dropping log lines
              description: &log >-
                Its log has gaps in the last 15 minutes. Check that whatever reads its stderr keeps up.
      - alertname: CronceLogLinesDropped
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: cronce, instance: a }
            exp_annotations:
              summary: cronce on a is dropping log lines
              description: *log
      - { alertname: CronceLogLinesDropped, eval_time: 21m, exp_alerts: [] }
