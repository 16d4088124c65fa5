"""How well a log's earlier part foretells its later part."""
