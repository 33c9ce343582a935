"""Running a program so that nothing of it outlives its use, or its worker."""
