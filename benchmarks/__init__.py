"""What `make bench` runs. docs/speed.md gives the method."""
