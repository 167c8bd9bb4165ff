# For a box behind carrier NAT: it scrapes its own cameras and pushes. Start Prometheus on the box with
# --enable-feature=agent (--agent from version 3), and the central one with --web.enable-remote-write-receiver.
# Add --storage.agent.retention.max-time=72h on the box, or it drops its backlog after four hours offline.
global:
  scrape_interval: 60s
  external_labels:
    box: hill-paddock # one name for each box, since they all scrape 127.0.0.1
scrape_configs:
  - job_name: framedrift
    file_sd_configs:
      - files: [cameras.yml]
    metric_relabel_configs: # spares a metered link what no panel or alert reads
      - source_labels: [__name__]
        regex: process_(virtual|max|start)_.*
        action: drop
remote_write:
  - url: https://prometheus.example.org/api/v1/write
    # basic_auth: {username: hill-paddock, password_file: /etc/prometheus/remote.secret}
    metadata_config:
      send: false
    queue_config:
      max_shards: 1
      batch_send_deadline: 30s
      max_backoff: 1m
