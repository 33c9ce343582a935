"""Notifiers, and the pages that wait to be sent to them."""
