"""What one picture shows: its reduced copies, its quality, and the parts that are not scene."""
