# What the cameras of one farm share. Each camera's file says `extends: north-farm.yaml`.
site: north-farm
mqtt:
  host: 127.0.0.1
  # For a broker elsewhere. With a password, TLS is then on unless you write `tls: false`.
  # host: broker.example.org
  # username: north-farm
  # password_file: broker.secret
tracking:
  tolerance_px: 3      # the error that your own measurements can bear
  drift_limit_px: 20   # the drift that is worth a visit
