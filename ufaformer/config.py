"""Settings from variables and from a TOML file, for commands that declare only their flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclopts import App, ArgumentCollection
from cyclopts.config import Dict, Env

from ufaformer.errors import UfaformerError

PREFIX = "UFAFORMER_"
MAX_BYTES = 1 << 20

# Kubernetes sets these in every pod for a Service whose name starts with "ufaformer".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP)(_.+)?)=.*|.*_PORT=(tcp|udp)://.*")


def variable(flag: str) -> str:
    return PREFIX + flag.lstrip("-").upper().replace("-", "_").replace(".", "_")


def read(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UfaformerError(f"{path} is too large for a settings file: the limit is {MAX_BYTES} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UfaformerError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise UfaformerError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; put a path with backslashes in single quotes" if re.search("escape|hex", str(error)) else ""
        raise UfaformerError(f"{path} is not valid TOML: {error}{hint}") from None


class Sources:
    """Fills in what the flags left unset: from variables, then the file's table for the command, then its top level.

    One file or environment serves several commands, so a name is unknown only if no command has it.
    """

    def __init__(self, root: App, path: Path | None) -> None:
        self._root = root
        self._path = path
        self._file = read(path) if path else {}
        self._commands = [name for name in root if not name.startswith("-")]

    def __call__(self, app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
        self._check(arguments)
        Env(PREFIX, command=False)(app, commands, arguments)
        for table in (self._tables().get(commands[0], {}) if commands else {}, self._top()):
            Dict(table, source=str(self._path), use_commands_as_keys=False, allow_unknown=True)(
                app, commands, arguments
            )

    def _tables(self) -> dict[str, dict[str, Any]]:
        # `train` is both a command and one of its settings: only a table means the command.
        return {key: value for key, value in self._file.items() if key in self._commands and isinstance(value, dict)}

    def _top(self) -> dict[str, Any]:
        return {key: value for key, value in self._file.items() if key not in self._tables()}

    def _check(self, arguments: ArgumentCollection) -> None:
        for key in self._top():
            if not any(_has_key(known, key) for known in self._everywhere(arguments)):
                raise _unknown(f"key {key!r} in {self._path}", key, _keys(arguments))
        for command, table in self._tables().items():
            for known in self._arguments(command):
                for key in table:
                    if not _has_key(known, key):
                        raise _unknown(f"key {key!r} under [{command}] in {self._path}", key, _keys(known))
        for name, value in os.environ.items():
            ours = name.startswith(PREFIX) and not _SERVICE_LINK.fullmatch(f"{name}={value}")
            if ours and not any(_has_variable(known, name) for known in self._everywhere(arguments)):
                raise _unknown(f"variable {name}", name, [variable(key) for key in _keys(arguments)])

    def _everywhere(self, arguments: ArgumentCollection) -> Iterator[ArgumentCollection]:
        """Lazily, because each other command costs an import."""
        yield arguments
        yield self._root.meta.assemble_argument_collection()
        for command in self._commands:
            yield from self._arguments(command)

    def _arguments(self, command: str) -> Iterator[ArgumentCollection]:
        try:
            app = self._root[command]
        except ImportError:  # its extra is not installed
            return
        yield app.assemble_argument_collection()


def _keys(arguments: ArgumentCollection) -> list[str]:
    flags = [name for argument in arguments for name in argument.names if name.startswith("--")]
    return [flag[2:].replace("-", "_") for flag in flags]


def _has_key(arguments: ArgumentCollection, key: str) -> bool:
    return key.replace("-", "_") in _keys(arguments)


def _has_variable(arguments: ArgumentCollection, name: str) -> bool:
    mappings = tuple(
        variable(argument.name) + "_" for argument in arguments if argument.name and _is_mapping(argument.hint)
    )
    return name in map(variable, _keys(arguments)) or name.startswith(mappings)


def _is_mapping(hint: object) -> bool:
    return getattr(hint, "__origin__", hint) is dict


def _unknown(what: str, name: str, known: list[str]) -> UfaformerError:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return UfaformerError(f"unknown {what}" + (f"; did you mean {close[0]}?" if close else ""))
