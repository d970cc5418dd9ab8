# Each alert has an entry in the runbook, docs/operations.md, and tests in deploy/alerts.test.yaml.
groups:
  - name: ufaformer
    rules:
      - alert: UfaformerDown
        expr: absent(ufaformer_bundle_info{job="ufaformer"})
        for: 10m
        labels: {severity: critical}
        annotations: {summary: No worker has a model in service.}

      - alert: UfaformerStalled
        expr: max by (job) (ufaformer_oldest_unfinished_seconds{job="ufaformer"}) > 300
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A post has been in flight for over five minutes.}

      - alert: UfaformerNothingScored
        expr: sum by (job) (rate(ufaformer_outcomes_total{job="ufaformer", status=~"scored|partial"}[10m])) == 0
        for: 20m
        labels: {severity: critical}
        annotations: {summary: Workers are up but have scored nothing for half an hour.}

      - alert: UfaformerFallingBehind
        expr: |
          sum by (job) (ufaformer_lag{job="ufaformer"})
            > 600 * sum by (job) (rate(ufaformer_outcomes_total{job="ufaformer"}[5m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The backlog is over ten minutes of work.}

      - alert: UfaformerPostsFailing
        expr: |
          (sum by (job) (increase(ufaformer_outcomes_total{job="ufaformer", status="failed"}[10m])) >= 10)
            > 0.05 * sum by (job) (increase(ufaformer_outcomes_total{job="ufaformer", status=~"scored|partial|failed"}[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Over 5% of the posts that should be scored are failing.}

      - alert: UfaformerRestarting
        expr: max by (job, instance) (changes(process_start_time_seconds{job="ufaformer"}[1h])) >= 3
        labels: {severity: warning}
        annotations: {summary: A worker has restarted three times in an hour.}

      # A worker that has only just started can count one before its first scrape, which `increase` would miss.
      - alert: UfaformerPoisonRecord
        expr: |
          sum by (job) (increase(ufaformer_outcomes_total{job="ufaformer", reason="poison_record"}[1h])) > 0
          or sum by (job) (
            ufaformer_outcomes_total{job="ufaformer", reason="poison_record"}
              unless ufaformer_outcomes_total{job="ufaformer", reason="poison_record"} offset 1h
          ) > 0
        labels: {severity: warning}
        annotations: {summary: A record that kills workers was dead-lettered.}

      - alert: UfaformerCacheFailing
        expr: sum by (job, operation) (rate(ufaformer_cache_errors_total{job="ufaformer"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Calls to Redis keep failing.}

      - alert: UfaformerBundleRefused
        expr: sum by (job) (increase(ufaformer_bundle_swaps_total{job="ufaformer", result="refused"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: A worker refused a new bundle and kept the old one.}

      - alert: UfaformerMixedBundles
        expr: count by (job) (count by (job, fingerprint) (ufaformer_bundle_info{job="ufaformer"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Workers have served different bundles for half an hour.}

      - alert: UfaformerScoresDrifting
        expr: avg by (job) (ufaformer_score_drift{job="ufaformer"}) > 0.2
        for: 1h
        labels: {severity: info}
        annotations: {summary: Scores no longer look like those that set the threshold.}
