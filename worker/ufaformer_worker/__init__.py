"""The streaming worker: records in, reports out."""
