"""The value codec, journal entries and their hash chain. No I/O."""
