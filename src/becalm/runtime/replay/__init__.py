"""Running code against its journal, and telling whether the two still agree."""
