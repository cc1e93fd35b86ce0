"""Stored fits: the versioned format, and the migration of release 0.1.0's pickles."""
