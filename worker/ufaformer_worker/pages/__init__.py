"""Self-contained pages for people: the review queue and the evaluation."""
