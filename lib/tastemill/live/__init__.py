"""Between nights: similarity and intent in Redis, kept up by a stream."""
