# A drone that hovers over a trial plot. It moves all the time, so moves are not news.
site: trial-plots
camera: drone-1
source:
  url: rtsp://drone-1.local:8554/live
  transport: udp        # over radio, a late packet is worse than a lost one
tracking:
  tolerance_px: 5       # the ground is not quite flat, and no homography can mend that
  drift_limit_px: 400
  knock_px: 400
  lens_misfit: 0.01
  search_interval_s: 1
structure:
  max_roll_deg: 30
anchors:
  max_shift_px: 150
  max_per_day: 2000
events:
  lost_after_s: 1
