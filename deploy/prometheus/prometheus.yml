# For a Prometheus that can reach the boxes. List each camera's metrics.listen in cameras.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: framedrift
    file_sd_configs:
      - files: [cameras.yml]
