"""HFiles, their bulk load, and a reader for applications."""
