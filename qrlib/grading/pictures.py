"""Pictures pasted into a Markdown cell.

Jupyter keeps them among the cell's attachments. Colab writes them into its text.
"""

import re
from base64 import b64encode
from typing import Any

_DATA = r"data:image/[\w+.-]{1,20};base64,[A-Za-z0-9+/=]++"
_ADDRESS = rf"{_DATA}|attachment:(?:[^()\"'<>\n]|\([^()\n]{{0,20}}\)){{1,200}}?"

PICTURE = re.compile(
    rf"""!\[(?P<alt>[^\[\]\n]{{0,200}})\]"""
    rf"""\(<?(?P<linked>{_ADDRESS})>?( "[^"\n]{{0,200}}")?\)"""
    rf"""|<img [^<>]{{0,200}}?src=["'](?P<tagged>{_ADDRESS})["'][^<>]{{0,200}}>"""
    rf"|(?P<bare>{_DATA})"
)


def attached(attachments: Any) -> dict[str, str]:
    """Return a cell's attachments as ``data:`` addresses, by name."""
    found = {}
    for name, bundle in attachments.items() if isinstance(attachments, dict) else ():
        for kind, content in bundle.items() if isinstance(bundle, dict) else ():
            text = "".join(
                map(str, content if isinstance(content, list) else [content])
            )
            if text.lstrip().startswith("<"):  # SVG may be stored as it is.
                text = b64encode(text.encode(errors="replace")).decode()
            if address := data_address(f"data:{kind};base64,{''.join(text.split())}"):
                found[name] = address
    return found


def data_address(address: str) -> str:
    """Return an address if it holds a picture and nothing else; otherwise ""."""
    return address if re.fullmatch(_DATA, address) else ""


def without_pictures(text: str) -> str:
    """Return text with a pointer in place of each picture.

    Examples
    --------
    >>> without_pictures("See ![plot](data:image/png;base64,AAAA).")
    'See [picture: see the feedback page].'
    """
    return PICTURE.sub("[picture: see the feedback page]", text)
