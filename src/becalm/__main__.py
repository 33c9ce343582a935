"""`python -m becalm`."""

from becalm.cli import main

main()
