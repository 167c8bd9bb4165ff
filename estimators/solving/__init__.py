"""From correspondences to a pose with its covariance, and the choice between rival poses."""
