# For a Prometheus that can reach the boxes. List each camera's metrics.listen in cameras.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
storage:
  tsdb:
    out_of_order_time_window: 3d # accepts the backlog of a box that has been offline
alerting:
  alertmanagers:
    - static_configs:
        - targets: [127.0.0.1:9093]
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: framedrift
    file_sd_configs:
      - files: [cameras.yml]
