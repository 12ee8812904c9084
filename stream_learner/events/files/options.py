"""What a user may say about a file, where the file itself does not say."""

import codecs
from dataclasses import dataclass

from stream_learner.core.errors import DataError


@dataclass(frozen=True)
class FileOptions:
    """The options for reading a file. Whatever is None is found from the file itself."""

    separator: str | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    quote: str | None = None  # "" for none

    def __post_init__(self) -> None:
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise DataError("--separator takes one ASCII character, or the word tab")
        if self.quote not in (None, "", '"', "'"):
            raise DataError("--quote takes \", ' or the word none")
        if (self.skip_rows or 0) < 0:
            raise DataError("--skip-rows cannot be negative")
        if self.decimal not in (None, ".", ","):
            raise DataError("--decimal takes . or ,")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise DataError(f"unknown --encoding {self.encoding!r}; try cp1252, latin-1 or utf-16") from None

    @property
    def codec(self) -> str:
        """Python's name for the encoding. That of UTF-8 drops a byte order mark."""
        name = codecs.lookup(self.encoding).name
        return "utf-8-sig" if name == "utf-8" else name
