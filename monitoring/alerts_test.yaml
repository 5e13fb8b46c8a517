# Each alert must wait its time, and then fire for pods and not for jobs.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'freshet_watch_progress_capability{job="a", instance="b", resource="pods", state="unsupported"}', values: '1x10'}
      - {series: 'freshet_watch_progress_capability{job="a", instance="b", resource="jobs", state="unsupported"}', values: '1 1 0x8'}
      - {series: 'freshet_watch_progress_capability{job="a", instance="b", resource="pods", state="supported"}', values: '0x10'}
      - {series: 'freshet_watch_progress_capability{job="a", instance="b", resource="jobs", state="supported"}', values: '0 0 1x8'}
    alert_rule_test:
      - {alertname: FreshetWatchListUnsupported, eval_time: 2m}
      - alertname: FreshetWatchListUnsupported
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning, state: unsupported}
            exp_annotations: {summary: "The etcd of pods cannot be asked for progress"}
  - interval: 1m
    input_series:
      - {series: 'freshet_watch_lists_refused_total{job="a", instance="b", resource="pods"}', values: '0 0 0 1x20'}
      - {series: 'freshet_watch_lists_refused_total{job="a", instance="b", resource="jobs"}', values: '4x20'}
    alert_rule_test:
      - {alertname: FreshetWatchListsRefused, eval_time: 2m}
      - alertname: FreshetWatchListsRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning}
            exp_annotations: {summary: "Watch-lists of pods are refused"}
  - interval: 1m
    input_series:
      - {series: 'freshet_cache_lag_seconds{job="a", instance="b", resource="pods"}', values: '4+60x10'}
      - {series: 'freshet_cache_lag_seconds{job="a", instance="b", resource="jobs"}', values: '0 30 0 2x8'}
    alert_rule_test:
      - {alertname: FreshetCacheLagging, eval_time: 1m}
      - alertname: FreshetCacheLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: critical}
            exp_annotations: {summary: "The cache of pods is behind its source"}
  - interval: 1m
    input_series:
      - {series: 'freshet_cache_rebuilds_total{job="a", instance="b", resource="pods", cause="restore"}', values: '0 0 0 1x20'}
      - {series: 'freshet_cache_rebuilds_total{job="a", instance="b", resource="jobs", cause="restore"}', values: '1x20'}
    alert_rule_test:
      - {alertname: FreshetCacheRebuilt, eval_time: 2m}
      - alertname: FreshetCacheRebuilt
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning, cause: restore}
            exp_annotations: {summary: "The cache of pods was rebuilt: restore"}
  - interval: 1m
    input_series:
      - {series: 'freshet_bad_objects{job="a", instance="b", resource="pods"}', values: '1x10'}
      - {series: 'freshet_bad_objects{job="a", instance="b", resource="jobs"}', values: '0 1 0x8'}
    alert_rule_test:
      - {alertname: FreshetBadObjects, eval_time: 1m}
      - alertname: FreshetBadObjects
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: critical}
            exp_annotations: {summary: "Some pods cannot be read"}
  - interval: 1m
    input_series:
      - {series: 'freshet_history_bytes{job="a", instance="b", resource="pods"}', values: '99x20'}
      - {series: 'freshet_history_bytes{job="a", instance="b", resource="jobs"}', values: '80x20'}
      - {series: 'freshet_history_limit_bytes{job="a", instance="b", resource="pods"}', values: '100x20'}
      - {series: 'freshet_history_limit_bytes{job="a", instance="b", resource="jobs"}', values: '100x20'}
    alert_rule_test:
      - {alertname: FreshetHistoryAtItsBound, eval_time: 10m}
      - alertname: FreshetHistoryAtItsBound
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: info}
            exp_annotations: {summary: "The history of pods is cut short by its size"}
  - interval: 1m
    input_series:
      - {series: 'freshet_catch_ups_total{job="a", instance="b", resource="pods"}', values: '0+1x60'}
      - {series: 'freshet_catch_ups_total{job="a", instance="b", resource="jobs"}', values: '0+5x5 25x54'}
      - {series: 'process_start_time_seconds{job="a", instance="b"}', values: '0x60'}
    alert_rule_test:
      - {alertname: FreshetCatchUpsWithoutARestart, eval_time: 30m}
      - alertname: FreshetCatchUpsWithoutARestart
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: info}
            exp_annotations: {summary: "Watches of pods keep reading etcd's history"}
  - interval: 1m
    input_series:
      - {series: 'freshet_catch_ups_refused_total{job="a", instance="b", resource="pods", bound="time"}', values: '0+1x30'}
      - {series: 'freshet_catch_ups_refused_total{job="a", instance="b", resource="jobs", bound="time"}', values: '0 50x29'}
    alert_rule_test:
      - {alertname: FreshetCatchUpsRefused, eval_time: 10m}
      - alertname: FreshetCatchUpsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning, bound: time}
            exp_annotations: {summary: "Watches of pods keep getting 410: time"}
  - interval: 1m
    input_series:
      - {series: 'freshet_watcher_lag_revisions{job="a", instance="b", resource="pods"}', values: '500x10'}
      - {series: 'freshet_watcher_lag_revisions{job="a", instance="b", resource="jobs"}', values: '500 500 3x8'}
    alert_rule_test:
      - {alertname: FreshetWatcherBehind, eval_time: 2m}
      - alertname: FreshetWatcherBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning}
            exp_annotations: {summary: "A watcher of pods stays behind"}
  - interval: 1m
    input_series:
      - {series: 'freshet_index_places_free{job="a", instance="b", resource="pods"}', values: '0x40'}
      - {series: 'freshet_index_places_free{job="a", instance="b", resource="jobs"}', values: '1x40'}
    alert_rule_test:
      - {alertname: FreshetIndexPlacesTaken, eval_time: 20m}
      - alertname: FreshetIndexPlacesTaken
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: info}
            exp_annotations: {summary: "All on-demand indexes of pods are in use"}
  - interval: 1m
    input_series:
      - {series: 'freshet_view_source_errors_total{job="a", instance="b", resource="pods"}', values: '0+2x30'}
      - {series: 'freshet_view_source_errors_total{job="a", instance="b", resource="jobs"}', values: '0 1x29'}
    alert_rule_test:
      - {alertname: FreshetViewSourceFailing, eval_time: 10m}
      - alertname: FreshetViewSourceFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: warning}
            exp_annotations: {summary: "The source of the view pods keeps failing"}
  - interval: 1m
    input_series:
      - {series: 'freshet_view_age_seconds{job="a", instance="b", resource="pods"}', values: '0+60x20'}
      - {series: 'freshet_view_age_seconds{job="a", instance="b", resource="jobs"}', values: '25x20'}
    alert_rule_test:
      - {alertname: FreshetViewStale, eval_time: 9m}
      - alertname: FreshetViewStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, severity: critical}
            exp_annotations: {summary: "The view pods serves an old state"}
  - interval: 1m
    input_series:
      - {series: 'freshet_shadow_differences_total{job="a", instance="b", resource="pods", kind="list"}', values: '0x4 1x20'}
      - {series: 'freshet_shadow_differences_total{job="a", instance="b", resource="jobs", kind="list"}', values: '0x25'}
    alert_rule_test:
      - {alertname: FreshetShadowDiffers, eval_time: 3m}
      - alertname: FreshetShadowDiffers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, instance: b, resource: pods, kind: list, severity: warning}
            exp_annotations: {summary: "The shadow of pods has differed from upstream: list"}
