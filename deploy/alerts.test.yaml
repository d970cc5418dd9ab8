# promtool test rules deploy/alerts.test.yaml
# Each case asks for everything that is firing, so it also shows that the other alerts stay quiet.
rule_files: [helm/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy stream with a steady backlog, a few failures and a short outage of Redis raises nothing
    interval: 1m
    input_series:
      - &serving {series: 'ufaformer_bundle_info{job="ufaformer", instance="a", fingerprint="1"}', values: 1x140}
      - &scoring {series: 'ufaformer_outcomes_total{job="ufaformer", status="scored"}', values: 0+600x120}
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="failed"}', values: 0+20x120}
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="failed", reason="poison_record"}', values: 0x120}
      - {series: 'ufaformer_lag{job="ufaformer"}', values: 5000x120}
      - {series: 'ufaformer_oldest_unfinished_seconds{job="ufaformer"}', values: 30x120}
      - {series: 'ufaformer_cache_errors_total{job="ufaformer", operation="read"}', values: 0x10 1+1x5 6x100}
      - {series: 'ufaformer_bundle_swaps_total{job="ufaformer", result="switched"}', values: 0x10 1x110}
      - {series: 'ufaformer_score_drift{job="ufaformer"}', values: 0.1x120}
      - {series: 'process_start_time_seconds{job="ufaformer", instance="a"}', values: 1x10 2x110}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: the last worker goes, while another deployment's stays
    interval: 1m
    input_series:
      - {series: 'ufaformer_bundle_info{job="ufaformer"}', values: 1x10 stale}
      - {series: 'ufaformer_bundle_info{job="shadow"}', values: 1x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 22m, exp_samples: [{labels: '{alertname="UfaformerDown"}', value: 1}]}

  - name: one worker of two is stuck
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_oldest_unfinished_seconds{job="ufaformer", instance="a"}', values: 0+60x30}
      - {series: 'ufaformer_oldest_unfinished_seconds{job="ufaformer", instance="b"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="UfaformerStalled"}', value: 1}]}

  - name: records flow but none has an image any more
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="scored"}', values: 0+600x10 6000x60}
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="not_applicable"}', values: 0+600x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 35m, exp_samples: []}
      - {expr: *firing, eval_time: 42m, exp_samples: [{labels: '{alertname="UfaformerNothingScored"}', value: 1}]}

  - name: two partitions together pass ten minutes of work
    interval: 1m
    input_series:
      - *serving
      - *scoring
      - {series: 'ufaformer_lag{job="ufaformer", partition="0"}', values: 0+300x60}
      - {series: 'ufaformer_lag{job="ufaformer", partition="1"}', values: 0+300x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 24m, exp_samples: []}
      - {expr: *firing, eval_time: 27m, exp_samples: [{labels: '{alertname="UfaformerFallingBehind"}', value: 1}]}

  - name: records with no image do not hide failures
    interval: 1m
    input_series:
      - *serving
      - *scoring
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="failed"}', values: 0+60x60}
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="not_applicable"}', values: 0+60000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 17m, exp_samples: [{labels: '{alertname="UfaformerPostsFailing"}', value: 1}]}

  - name: a few failures on a quiet stream raise nothing
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="scored"}', values: 0+1x60}
      - {series: 'ufaformer_outcomes_total{job="ufaformer", status="failed"}', values: 0+0.5x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h, exp_samples: []}

  - name: a worker restarts for the third time
    interval: 1m
    input_series:
      - *serving
      - {series: 'process_start_time_seconds{job="ufaformer", instance="a"}', values: 1x9 2x9 3x9 4x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="UfaformerRestarting"}', value: 1}]}

  - name: a poison record is raised for an hour
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_outcomes_total{job="ufaformer", reason="poison_record"}', values: 0x69 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 69m, exp_samples: []}
      - {expr: *firing, eval_time: 71m, exp_samples: &poison [{labels: '{alertname="UfaformerPoisonRecord"}', value: 1}]}
      - {expr: *firing, eval_time: 135m, exp_samples: []}

  - name: a poison record counted before a new worker's first scrape is raised
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_outcomes_total{job="ufaformer", reason="poison_record"}', values: _x10 1x110}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: *poison}
      - {expr: *firing, eval_time: 75m, exp_samples: []}

  - name: a full Redis refuses writes
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_cache_errors_total{job="ufaformer", operation="read"}', values: 0x30}
      - {series: 'ufaformer_cache_errors_total{job="ufaformer", operation="write"}', values: 0+6x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 17m, exp_samples: [{labels: '{alertname="UfaformerCacheFailing"}', value: 1}]}

  - name: one worker refuses a promotion that another takes
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_bundle_info{job="ufaformer", instance="b", fingerprint="2"}', values: _x10 1x110}
      - {series: 'ufaformer_bundle_swaps_total{job="ufaformer", result="refused"}', values: 0x9 1x110}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="UfaformerBundleRefused"}', value: 1}]}
      - {expr: *firing, eval_time: 75m, exp_samples: [{labels: '{alertname="UfaformerMixedBundles"}', value: 1}]}

  - name: scores drift for an hour
    interval: 1m
    input_series:
      - *serving
      - {series: 'ufaformer_score_drift{job="ufaformer"}', values: 0.1x9 0.3x110}
    promql_expr_test:
      - {expr: *firing, eval_time: 65m, exp_samples: []}
      - {expr: *firing, eval_time: 72m, exp_samples: [{labels: '{alertname="UfaformerScoresDrifting"}', value: 1}]}
