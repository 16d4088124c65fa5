"""Recommendations on request: selectors, a ranker, and a cache of candidates. Nothing here needs Spark."""
