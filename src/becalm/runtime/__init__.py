"""One execution: the gate, replay, effects and parking."""
