# For `promtool test rules`. One sample every five minutes.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 5m
tests:
  - name: each alert fires for its own camera
    interval: 5m
    input_series:
      - {series: 'framedrift_unacknowledged_drift_pixels{site="s",camera="drifted"}', values: 25x20 stale}
      - {series: 'framedrift_drift_limit_pixels{site="s",camera="drifted"}', values: 20x300}
      - {series: 'framedrift_events_total{site="s",camera="knocked",event="KNOCK"}', values: 0x297 1x3}
      - {series: 'framedrift_track_lost{site="s",camera="snowed"}', values: 1x300}
      - {series: 'framedrift_source_up{site="s",camera="snowed"}', values: 1x300}
      - {series: 'framedrift_lost_reason{site="s",camera="swapped",reason="reference_mismatch"}', values: 0x270 1x30}
      - {series: 'framedrift_reprojection_error_pixels{site="s",camera="slid"}', values: 4x300}
      - {series: 'framedrift_flag{site="s",camera="muddy",flag="dirty_lens"}', values: 1x300}
      - {series: 'framedrift_source_up{site="s",camera="unplugged"}', values: 1x200 0x100}
      - {series: 'framedrift_track_lost{site="s",camera="unplugged"}', values: 1x300}
      - {series: 'framedrift_source_up{site="s",camera="vanished"}', values: 1x200 stale}
      - {series: 'framedrift_config_reload_success{site="s",camera="mistyped"}', values: 1x290 0x10}
      - {series: 'framedrift_store_healthy{site="s",camera="full"}', values: 1x290 0x10}
    promql_expr_test:
      - expr: count by (alertname, camera) (ALERTS{alertstate="firing", camera="drifted"})
        eval_time: 15h # the track has been lost for a night, and the alert stands
        exp_samples:
          - {labels: '{alertname="FramedriftDriftPastLimit",camera="drifted"}', value: 1}
      - expr: count by (alertname, camera) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="FramedriftKnock",camera="knocked"}', value: 1}
          - {labels: '{alertname="FramedriftTrackLost",camera="snowed"}', value: 1}
          - {labels: '{alertname="FramedriftTrackLost",camera="swapped"}', value: 1}
          - {labels: '{alertname="FramedriftHighResiduals",camera="slid"}', value: 1}
          - {labels: '{alertname="FramedriftDirtyLens",camera="muddy"}', value: 1}
          - {labels: '{alertname="FramedriftCameraSilent",camera="unplugged"}', value: 1}
          - {labels: '{alertname="FramedriftCameraSilent",camera="vanished"}', value: 1}
          - {labels: '{alertname="FramedriftConfigRejected",camera="mistyped"}', value: 1}
          - {labels: '{alertname="FramedriftStoreFailing",camera="full"}', value: 1}
  - name: a sixteen-hour night and a shower fire none
    interval: 5m
    input_series:
      - {series: 'framedrift_track_lost{site="s",camera="c"}', values: 0x95 1x191 0x95 1x191}
      - {series: 'framedrift_lost_reason{site="s",camera="c",reason="dark"}', values: 0x95 1x191 0x287}
      - {series: 'framedrift_lost_reason{site="s",camera="c",reason="no_match"}', values: 0x383 1x191}
      - {series: 'framedrift_source_up{site="s",camera="c"}', values: 1x575}
      - {series: 'framedrift_unacknowledged_drift_pixels{site="s",camera="c"}', values: 6x95 stale _x191 7x95 stale}
      - {series: 'framedrift_drift_limit_pixels{site="s",camera="c"}', values: 20x575}
      - {series: 'framedrift_flag{site="s",camera="c",flag="dirty_lens"}', values: 0x20 1x23 0x530}
      - {series: 'framedrift_events_total{site="s",camera="c",event="KNOCK"}', values: 3x300 0x275}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[48h])
        eval_time: 47h55m
        exp_samples: []
