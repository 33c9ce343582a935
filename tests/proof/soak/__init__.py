"""The promises, checked over real processes and real stores that are killed, frozen, cut off and filled up."""
