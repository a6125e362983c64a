"""`python -m purejaxrl` is the `purejaxrl` command."""

from purejaxrl.cli.main import main

main()
