apiVersion: 1
datasources:
  - name: Prometheus
    uid: framedrift-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      timeInterval: 60s # the slowest scrape; with less, rate panels are empty for boxes that push
