"""What detectors need."""
