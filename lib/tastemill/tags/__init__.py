"""Theme tags from texts, and place tags from addresses. Nothing here needs Spark."""
