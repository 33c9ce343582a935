"""How the values of well-known libraries are stored. `journal/added.py` imports each module when it is needed."""
