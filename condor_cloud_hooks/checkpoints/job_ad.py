"""Job ads as HTCondor passes them to hooks. Their strings are bytes, which need not be UTF-8."""

import os

import classad2


class JobAd:
    def __init__(self, text: bytes) -> None:
        self._ad = classad2.ClassAd()
        # Line by line, because the library drops the whole ad for one line that it cannot read.
        for line in filter(bytes.strip, text.split(b"\n")):
            # Latin-1 carries any byte through the library.
            self._ad.update(classad2.parseOne(line.decode("latin-1") + "\n", classad2.ParserType.Old))

    def string(self, name: str) -> str | None:
        value = self._value(name)
        return os.fsdecode(value.encode("latin-1")) if isinstance(value, str) else None

    def integer(self, name: str, default: int = -1) -> int:
        value = self._value(name)
        return value if type(value) is int else default

    def is_true(self, name: str) -> bool:
        return self._value(name) is True

    def _value(self, name: str) -> object:
        return self._ad.eval(name) if name in self._ad else None


def format_attributes(attributes: dict[str, str | int | None]) -> bytes:
    """The lines that a hook prints to change the job's ad. None makes an attribute undefined."""
    ad = classad2.ClassAd()
    for name, value in attributes.items():
        if isinstance(value, str):
            ad[name] = os.fsencode(value).decode("latin-1")
        else:
            ad[name] = classad2.Value.Undefined if value is None else value
    return str(ad.printOld()).encode("latin-1")
