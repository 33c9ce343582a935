"""The console: pages for people, by subject, and what they are made with."""
