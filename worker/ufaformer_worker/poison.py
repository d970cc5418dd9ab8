"""Finding a record that kills every worker that takes it. It does no I/O.

A crash leaves no word of its cause, so each commit carries a note for the partition's next owner. One crash is put down
to bad luck. After a second in the same stretch, its records are tried alone, and the note names the one on trial. A
record is blamed only if two workers died with nothing else in hand, each just after passing a self-test.
"""

from typing import Self

from pydantic import BaseModel, ValidationError

CRASHES_BEFORE_TRIALS = 2
TRIALS = 2
STRETCH = 500


class Watch(BaseModel, extra="forbid"):
    """What is known of the crashes in one partition."""

    held: bool = False
    """A worker has the partition. If the next owner finds this set, that worker did not leave in good order."""
    crashes: int = 0
    until: int = 0
    """The crashes are forgotten at this offset."""
    suspect: int | None = None
    on_trial: bool = False
    deaths: int = 0
    """Workers that died with only the suspect in hand."""

    @classmethod
    def from_note(cls, note: str) -> Self:
        try:
            return cls.model_validate_json(note)
        except ValidationError:  # no note, or another program's
            return cls()

    def note(self, offset: int, *, held: bool) -> str:
        kept = self if offset < self.until else Watch()
        now = kept.model_copy(update={"held": held, "on_trial": held and kept.on_trial})
        return now.model_dump_json(exclude_defaults=True)

    def inherit(self, offset: int, end: int | None) -> None:
        """Take over at the committed offset. `end` is where the partition ends, if that is known."""
        if not self.held:
            return
        if offset >= self.until:
            self.crashes = 0
            self.until = offset + STRETCH if end is None else min(offset + STRETCH, end)
        self.crashes += 1
        self.deaths += self.on_trial
        self.on_trial = False

    def suspects(self, offset: int) -> bool:
        return self.crashes >= CRASHES_BEFORE_TRIALS and offset < self.until

    def blames(self, offset: int) -> bool:
        return offset == self.suspect and self.deaths >= TRIALS

    def may_parse(self) -> bool:
        """False once a worker has died merely reading the suspect's id for its failed report."""
        return self.deaths <= TRIALS

    def begin_trial(self, offset: int) -> None:
        if offset != self.suspect:
            self.suspect, self.deaths = offset, 0
        self.on_trial = True

    def acquit(self) -> None:
        self.suspect, self.on_trial, self.deaths = None, False, 0
