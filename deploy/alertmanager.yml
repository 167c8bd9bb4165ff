route:
  receiver: you
  group_by: [site, camera]
  group_wait: 30s
  repeat_interval: 24h
receivers:
  - name: you
    # Fill in this one address, or replace the block with email_configs, telegram_configs or pushover_configs.
    webhook_configs:
      - url: http://127.0.0.1:8123/api/webhook/framedrift
