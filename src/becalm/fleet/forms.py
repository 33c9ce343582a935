"""Having each of the console's forms act once, whichever server it reaches and however often."""

import time

from becalm.fleet.actions import Operator
from becalm.model.errors import Conflict
from becalm.store import forms
from becalm.store.database import PATIENCE_S

POLL_S = 0.05


def begin(op: Operator, id: str, digest: str) -> str | None:
    """None if the caller is to deal with the form, and then to call `end`. Otherwise the page that it led to before."""
    while True:
        with op.store.write() as tx:
            earlier = forms.begin(tx, id, digest)
        if earlier is None or (earlier.led_to is not None and earlier.digest == digest):
            return earlier and earlier.led_to
        if earlier.led_to is not None:
            raise Conflict("That form had already been sent, with other values, so nothing more was done.")
        if earlier.age_s > PATIENCE_S:
            raise Conflict("That form was cut off when it was first sent. See here whether it took effect.")
        time.sleep(POLL_S)


def end(op: Operator, id: str, led_to: str | None) -> None:
    with op.store.write() as tx:
        forms.end(tx, id, led_to)
