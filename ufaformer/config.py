"""Settings from variables and from a TOML file, for commands that declare only their flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_origin

from cyclopts import App, Argument, ArgumentCollection
from cyclopts.argument import update_argument_collection
from cyclopts.config import Env

from ufaformer.errors import UfaformerError

PREFIX = "UFAFORMER_"
MAX_BYTES = 1 << 20

# Kubernetes sets these in every pod for a Service whose name starts with "ufaformer".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP)(_.+)?)=.*|.*_PORT=(tcp|udp)://.*")


class Sources:
    """Fills in what the flags left unset: from variables, then the file's table for the command, then its top level.

    One file or environment serves several commands, so a name is unknown only if no command has it.
    """

    def __init__(self, root: App, path: Path | None) -> None:
        self._root, self._path = root, path
        self._commands = [name for name in root if not name.startswith("-")]
        file = _read(path) if path else {}
        # `train` is both a command and one of its settings: only a table means the command.
        self._tables = {key: value for key, value in file.items() if key in self._commands and isinstance(value, dict)}
        self._top = {key: value for key, value in file.items() if key not in self._tables}

    def __call__(self, app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
        if app is not self._root.meta and commands:
            self._check(arguments)
        Env(PREFIX, command=False)(app, commands, arguments)
        keys = _keys(arguments)
        for table in (self._tables.get(commands[0], {}) if commands else {}, self._top):
            known = {key: value for key, value in table.items() if key.replace("-", "_") in keys}
            update_argument_collection(known, str(self._path), arguments, root_keys=(), allow_unknown=False)

    def _check(self, arguments: ArgumentCollection) -> None:
        shared = self._root.meta.assemble_argument_collection()
        for key in self._top:
            if key == "config" or not any(
                key.replace("-", "_") in _keys(each) for each in self._everywhere(arguments, shared)
            ):
                raise _unknown(f"key {key!r} in {self._path}", key, _keys(arguments))
        for command, table in self._tables.items():
            for keys in map(_keys, self._arguments(command)):
                if unknown := [key for key in table if key.replace("-", "_") not in keys]:
                    raise _unknown(f"key {unknown[0]!r} under [{command}] in {self._path}", unknown[0], keys)
        for name, value in os.environ.items():
            ours = name.startswith(PREFIX) and not _SERVICE_LINK.fullmatch(f"{name}={value}")
            if ours and not any(_has_variable(each, name) for each in self._everywhere(arguments, shared)):
                raise _unknown(f"variable {name}", name, [PREFIX + key.upper() for key in _keys(arguments)])

    def _everywhere(self, *first: ArgumentCollection) -> Iterator[ArgumentCollection]:
        """Lazily, because each other command costs an import."""
        yield from first
        for command in self._commands:
            yield from self._arguments(command)

    def _arguments(self, command: str) -> Iterator[ArgumentCollection]:
        try:
            app = self._root[command]
        except ImportError:  # its extra is not installed
            return
        yield app.assemble_argument_collection()


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UfaformerError(f"{path} is too large for a settings file: the limit is {MAX_BYTES:,} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UfaformerError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise UfaformerError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        hint = ""
        if re.search("escape|hex", str(error)):
            hint = "; put a path with backslashes in single quotes"
        elif re.search("[\xa0“”‘’]", data.decode()):
            hint = "; it holds curly quotes or no-break spaces, which TOML takes only inside a string"
        raise UfaformerError(f"{path} is not valid TOML: {error}{hint}") from None


def _keys(arguments: Iterable[Argument]) -> list[str]:
    return [name[2:].replace("-", "_") for argument in arguments for name in argument.names if name.startswith("--")]


def _has_variable(arguments: ArgumentCollection, name: str) -> bool:
    key = name.removeprefix(PREFIX)
    tables = (argument for argument in arguments if get_origin(argument.hint) is dict)
    return key in map(str.upper, _keys(arguments)) or any(key.startswith(f"{t.upper()}_") for t in _keys(tables))


def _unknown(what: str, name: str, known: list[str]) -> UfaformerError:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return UfaformerError(f"unknown {what}" + (f"; did you mean {close[0]}?" if close else ""))
