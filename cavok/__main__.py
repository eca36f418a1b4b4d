"""`python -m cavok`."""

from cavok.commands.app import main

main()
