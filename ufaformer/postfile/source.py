"""A text file with look-ahead, line numbers and bounded memory. It never seeks, so pipes work too."""

import re
from typing import TextIO

from ufaformer.limits import MAX_RECORD_BYTES

_BLOCK = 1 << 16


class Source:
    """`text[at:]` has been read from the file but not yet consumed; `line` is the number of the line at `at`."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.text = ""
        self.at = 0
        self.line = 1

    def peek(self) -> str:
        """The next block, without consuming it."""
        if len(self.text) - self.at < _BLOCK:
            self.read_more()
        return self.text[self.at : self.at + _BLOCK]

    def read_more(self) -> bool:
        """Double what is unconsumed, so that parsing it again stays linear. False at the end of the file."""
        held = len(self.text) - self.at
        more = self._file.read(max(_BLOCK, min(held, MAX_RECORD_BYTES - held)))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def advance(self, to: int) -> str:
        """Consume up to an index of `text`, and return what was passed."""
        passed = self.text[self.at : to]
        self.at = to
        self.line += passed.count("\n")
        return passed

    def skip_to(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume up to the start of a short pattern, or to the end of the file."""
        while not (match := pattern.search(self.text, self.at)):
            self.advance(max(self.at, len(self.text) - _BLOCK // 2))
            if not self.read_more():
                self.advance(len(self.text))
                return None
        self.advance(match.start())
        return match

    def take_line(self) -> str:
        """Consume a line with its ending; "" at the end. One over the limit is cut short, but stays over it."""
        while (end := self.text.find("\n", self.at)) < 0:
            if len(self.text) - self.at > MAX_RECORD_BYTES:
                line = self.advance(len(self.text))
                if self.skip_to(re.compile("\n")):
                    self.advance(self.at + 1)
                return line
            if not self.read_more():
                return self.advance(len(self.text))
        return self.advance(end + 1)

    def put_back(self, lines: str) -> None:
        """Make consumed lines the next to be read."""
        if self.text.endswith(lines, 0, self.at):
            self.at -= len(lines)
        else:
            self.text, self.at = lines + self.text[self.at :], 0
        self.line -= lines.count("\n")
