"""Where tables are printed."""

import sys

from rich.console import Console


def console() -> Console:
    """Users' text is never read as markup, and long lines are left for the terminal to wrap."""
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)
