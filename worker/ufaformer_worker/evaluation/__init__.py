"""Measure bundles on labelled posts, compare them, and choose thresholds."""
