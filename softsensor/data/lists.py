"""Lists as text, `[a,b]`: the form in which a command line gives them."""

import re
from collections.abc import Iterable

_ITEM = re.compile(
    r"""(?:^|,)(\s*'[^']*'|\s*"[^"]*"|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|\[.*?\]|[^,]*)(?=,|$)"""
)


def split(text: str) -> list[str]:
    """At the commas outside quotes and brackets."""
    return _ITEM.findall(text)


def items(text: str) -> tuple[str, ...] | None:
    """None if the text is no list."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    return tuple(unquoted(item.strip()) for item in split(text[1:-1]) if item.strip())


def as_list(texts: Iterable[str]) -> str:
    """The text that `items` reads back."""
    return f"[{','.join(map(_quoted, texts))}]"


def unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def _quoted(text: str) -> str:
    if text and not re.search(r"""[,\[\]'"]""", text):
        return text
    return f'"{text}"' if "'" in text else f"'{text}'"
