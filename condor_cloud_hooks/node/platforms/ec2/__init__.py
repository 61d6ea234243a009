"""EC2 as a platform."""
