apiVersion: 1
providers:
  - name: framedrift
    folder: framedrift
    type: file
    options:
      path: /var/lib/grafana/dashboards/framedrift
