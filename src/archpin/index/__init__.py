"""List and fetch a project's files: one HTTP session, one cache."""
