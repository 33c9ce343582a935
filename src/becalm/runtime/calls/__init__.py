"""A call, from when the code makes it until its outcome is delivered."""
