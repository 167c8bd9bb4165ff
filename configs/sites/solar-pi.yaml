# A Raspberry Pi on a solar panel and a metered mobile link: as little work and traffic as will do.
site: hill-paddock
camera: trough
source:
  url: rtsp://trough.local/stream2   # the substream; docs/consuming.md shows how its H fits the main stream
  decode: keyframes                  # a picture every second or two, for a tenth of the energy
mqtt:
  results: changes
  change_px: 1
  heartbeat_s: 300
tracking:
  audit_interval_s: 30
  search_interval_s: 30
ensemble:
  members: 5
  interval_s: 600
history:
  interval_s: 300
