# Prometheus rereads this file by itself.
- targets:
    - 127.0.0.1:9742
