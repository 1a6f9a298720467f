"""The way in, kept apart so that Ctrl-C is quiet while the libraries are still being imported."""

import sys


def main() -> int:
    try:
        from da_bench import commands

        return commands.main()
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
