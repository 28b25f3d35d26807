"""Holds what gpumon reads, offers and assumes against the engines' released source. See docs/audit.md."""
