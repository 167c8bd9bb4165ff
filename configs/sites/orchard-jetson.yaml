# An orchard on a Jetson: mains power, a 4K camera, and flowers counted in fixed zones.
extends: north-farm.yaml
camera: orchard-1
source:
  url: rtsp://orchard-1.local/stream1
  username: viewer
  password_file: orchard-1.secret
# reference: orchard-1-labelled.jpg   # the picture that your labels were drawn on
ensemble:
  members: 20        # the GPU has room for a larger batch
  interval_s: 10
masks:
  scene:             # a bough that hangs into the picture; draw yours on the camera's page
    - [[0.0, 0.0], [0.25, 0.0], [0.0, 0.4]]
zones:
  reference_id: null # the page fills this in, so that zones are withheld after a reset
  polygons:
    row-3: [[412, 380], [960, 371], [972, 702], [430, 715]]
