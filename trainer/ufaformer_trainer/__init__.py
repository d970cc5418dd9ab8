"""Produces and refreshes bundles."""
