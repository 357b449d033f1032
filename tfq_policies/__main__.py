"""Runs the command line as `python -m tfq_policies`."""

from tfq_policies.cli.main import main

if __name__ == "__main__":
    main()
