# docs/monitoring.md says what to do about each. An ordinary night, dark or by infrared, fires none.
groups:
  - name: framedrift
    rules:
      - alert: FramedriftDriftPastLimit
        # The last known drift stands through a night, so that the alert does not end at dusk and return at dawn.
        expr: >-
          max by (site, camera) (last_over_time(framedrift_unacknowledged_drift_pixels[20h]))
          > max by (site, camera) (framedrift_drift_limit_pixels)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} has drifted past its limit"
          description: Re-aim it by the arrows on its page, or run `framedrift anchor acknowledge`.
      - alert: FramedriftKnock
        expr: sum by (site, camera) (increase(framedrift_events_total{event="KNOCK"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} was knocked"
          description: The picture jumped and stayed there. Check the mount and the pole.
      - alert: FramedriftTrackLost
        # What the weather may cause gets longer than any night. Silence has an alert of its own.
        expr: >-
          max by (site, camera) (min_over_time(framedrift_track_lost[18h]) and framedrift_track_lost offset 18h
            and framedrift_source_up == 1) == 1
          or max by (site, camera) (framedrift_lost_reason{reason=~"view_changed|reference_mismatch|no_anchor|frozen"}) == 1
        for: 2h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} has given no answer for hours"
          description: Its page says why, in words. No H is published meanwhile.
      - alert: FramedriftHighResiduals
        expr: max by (site, camera) (quantile_over_time(0.5, framedrift_reprojection_error_pixels[30m])) > 3
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} no longer fits one homography"
          description: The camera has slid or zoomed, or is far from its aim. Re-aim it, or reset its reference.
      - alert: FramedriftDirtyLens
        expr: max by (site, camera) (avg_over_time(framedrift_flag{flag="dirty_lens"}[1h])) > 0.5
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} has had a dirty lens for hours"
          description: Rain would have dried by now. Wipe the lens, and look for webs.
      - alert: FramedriftCameraSilent
        # The second half is a daemon or a whole box that has gone. It is remembered for a week.
        expr: >-
          max by (site, camera) (framedrift_source_up) == 0
          or (max by (site, camera) (last_over_time(framedrift_source_up[7d])) unless max by (site, camera) (framedrift_source_up))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} is silent"
          description: Check power and network, then run `framedrift check` on the box.
      - alert: FramedriftConfigRejected
        expr: min by (site, camera) (framedrift_config_reload_success) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} rejected its site file"
          description: The old settings still run, but a restart would fail. Run `framedrift check --offline`.
      - alert: FramedriftStoreFailing
        expr: min by (site, camera) (framedrift_store_healthy) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }}/{{ $labels.camera }} cannot write its anchors"
          description: The disk is full, read-only or failing. Run `framedrift anchor backup` to another one.
