# Prometheus alert rules for Freshet. docs/troubleshooting.md says what to do about each.
groups:
  - name: freshet
    rules:
      - alert: FreshetWatchListUnsupported
        expr: freshet_watch_progress_capability{state!="supported"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The etcd of {{ $labels.resource }} cannot be asked for progress"}
      - alert: FreshetWatchListsRefused
        expr: increase(freshet_watch_lists_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Watch-lists of {{ $labels.resource }} are refused"}
      - alert: FreshetCacheLagging
        expr: freshet_cache_lag_seconds > 3
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The cache of {{ $labels.resource }} is behind its source"}
      - alert: FreshetCacheRebuilt
        expr: increase(freshet_cache_rebuilds_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The cache of {{ $labels.resource }} was rebuilt: {{ $labels.cause }}"}
      - alert: FreshetBadObjects
        expr: freshet_bad_objects > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Some {{ $labels.resource }} cannot be read"}
      - alert: FreshetHistoryAtItsBound
        expr: freshet_history_bytes > 0.9 * freshet_history_limit_bytes
        for: 15m
        labels: {severity: info}
        annotations: {summary: "The history of {{ $labels.resource }} is cut short by its size"}
      - alert: FreshetCatchUpsWithoutARestart
        expr: increase(freshet_catch_ups_total[10m]) > 0 and on (job, instance) time() - process_start_time_seconds > 1200
        for: 15m
        labels: {severity: info}
        annotations: {summary: "Watches of {{ $labels.resource }} keep reading etcd's history"}
      - alert: FreshetCatchUpsRefused
        expr: increase(freshet_catch_ups_refused_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Watches of {{ $labels.resource }} keep getting 410: {{ $labels.bound }}"}
      - alert: FreshetWatcherBehind
        expr: freshet_watcher_lag_revisions > 100
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A watcher of {{ $labels.resource }} stays behind"}
      - alert: FreshetIndexPlacesTaken
        expr: freshet_index_places_free == 0
        for: 30m
        labels: {severity: info}
        annotations: {summary: "All on-demand indexes of {{ $labels.resource }} are in use"}
      - alert: FreshetViewSourceFailing
        expr: increase(freshet_view_source_errors_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The source of the view {{ $labels.resource }} keeps failing"}
      - alert: FreshetViewStale
        expr: freshet_view_age_seconds > 600
        labels: {severity: critical}
        annotations: {summary: "The view {{ $labels.resource }} serves an old state"}
      - alert: FreshetShadowDiffers
        expr: freshet_shadow_differences_total > 0
        labels: {severity: warning}
        annotations: {summary: "The shadow of {{ $labels.resource }} has differed from upstream: {{ $labels.kind }}"}
