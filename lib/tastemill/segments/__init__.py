"""Audiences: the users who match a query, from the Parquet tables or from Solr."""
