"""Finding the public surface. Each module yields one line for each fact, so that an addition only adds lines."""
