# A wheat field: most of the picture sways, grows and is cut. The defaults find the ground by themselves;
# aim so that a horizon, a hedge or a few posts are in view.
extends: north-farm.yaml
camera: wheat-2
source:
  url: rtsp://wheat-2.local/stream1
  max_fps: 5
metrics: {listen: "127.0.0.1:9744"}   # a second camera on one box needs ports of its own
web: {listen: "127.0.0.1:9745"}
# masks:
#   include:          # if the crop ever fills nearly all of it, name the part that is not crop
#     - [[0, 0.1], [1, 0.1], [1, 0.4], [0, 0.4]]
rectified:            # steady pictures for a greenness index
  folder: /var/lib/framedrift/wheat-2-rectified
  interval_s: 1800
  max_megabytes: 2000
