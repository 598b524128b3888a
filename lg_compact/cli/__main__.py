"""`python -m lg_compact.cli`."""

from lg_compact.cli import main

main()
