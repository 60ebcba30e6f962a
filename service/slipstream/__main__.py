"""`python -m slipstream` is the `slipstream` command, for debuggers and for a Python that is not on PATH."""

from slipstream.cli.main import main

if __name__ == "__main__":
    main()
