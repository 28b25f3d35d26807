"""Text on its way into XML."""

import re

from gpumon.decode.text import plain

_NOT_XML = re.compile("[\ufffe\uffff]")


def xml_text(text: str) -> str:
    """One line, without the characters that XML forbids even when they are escaped."""
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", plain(text))
