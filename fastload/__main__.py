"""`python -m fastload`: the same as the `fastload` command."""

from fastload._cli import main

if __name__ == "__main__":
    main()
