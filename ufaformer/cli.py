"""The `ufaformer` command. A subcommand is imported only when it is named, so that help is quick."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CoercionError, CycloptsError, Group, Parameter, UnknownCommandError, UnusedCliTokensError
from pydantic import ValidationError

from ufaformer import logs
from ufaformer.config import Sources
from ufaformer.errors import UfaformerError

_WORKER, _TRAINER = "ufaformer_worker", "ufaformer_trainer"
COMMANDS = {
    "demo": (_WORKER, "Stream a few posts through the real worker, on a local broker and cache."),
    "run": (_WORKER, "Score the posts of a Kafka topic and produce reports."),
    "scan": (_WORKER, "Score a file of posts, or one photo."),
    "publish": (_WORKER, "Put a file of posts on a topic."),
    "replay": (_WORKER, "Score a range of a topic again."),
    "redrive": (_WORKER, "Send dead letters through again."),
    "view": (_WORKER, "Write a page for reviewers."),
    "evaluate": (_WORKER, "Measure a bundle on labelled posts."),
    "forge": (_TRAINER, "Make labelled manipulations from pristine posts."),
    "train": (_TRAINER, "Produce or refresh a bundle."),
    "calibrate": (_WORKER, "Set the threshold for a false-positive rate or a review budget."),
    "tune": (_WORKER, "Find the fastest precision on this device that keeps the scores."),
    "promote": (_WORKER, "Change the bundle that running workers serve."),
    "rollback": (_WORKER, "Return running workers to the previous bundle."),
}

# The modules that only an extra installs.
_EXTRAS = {"accelerate": "train", "cv2": "train", "tensorboard": "train", "noida_db": "demo", "pillow_heif": "heif"}


def build() -> App:
    app = App(
        name="ufaformer",
        help="Detect and ground manipulated faces and words in image-and-text posts.",
        version=lambda: version("ufaformer"),
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        exit_on_error=False,
        print_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for position, (name, (package, summary)) in enumerate(COMMANDS.items()):
        app.command(f"{package}.commands.{name}:{name}", name=name, help=summary, sort_key=position)
    app.meta.suppress_keyboard_interrupt = False
    shared = Parameter(group=Group("Every command", sort_key=99))

    @app.meta.default
    def launch(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        config: Annotated[Path | None, shared, Parameter(env_var="UFAFORMER_CONFIG")] = None,
        log_level: Annotated[logs.Level, shared] = "info",
        log_format: Annotated[logs.Format, shared] = "auto",
    ) -> object:
        """Detect and ground manipulated faces and words in image-and-text posts.

        Args:
            config: A TOML file of settings. A flag overrides a UFAFORMER_* variable, which overrides the file.
            log_level: The least severe message to log.
            log_format: `auto` is text on a terminal and JSON elsewhere.
        """
        logs.configure(log_level, log_format)
        return app(tokens)

    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    try:
        app = build()
        # The file can set the log flags too, so it is found in a pass of its own.
        _, found, _, _ = app.meta.parse_known_args(tokens)
        app.config = app.meta.config = Sources(app, found.kwargs.get("config"))
        result = app.meta(tokens)
        sys.stdout.flush()
    except CycloptsError as error:
        _fail(_usage_error(error), 2)
    except UfaformerError as error:
        _fail(str(error))
    except ImportError as error:
        missing = error.name or getattr(error.__cause__, "name", None) or ""
        if not (extra := _EXTRAS.get(missing.partition(".")[0])):
            raise
        _fail(f"this needs {missing}, which comes with the {extra} extra: pip install 'ufaformer[{extra}]'")
    except KeyboardInterrupt:
        _fail("interrupted", 130)
    except BrokenPipeError:
        # Python flushes standard output as it exits, which would fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail("standard output was closed", 141)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}")
    sys.exit(result if isinstance(result, int) else 0)


def _usage_error(error: CycloptsError) -> str:
    """What was wrong with the settings, quoting nothing that could be a secret."""
    if isinstance(error, UnknownCommandError):  # whose own message would import every command
        return f"give one of these commands: {', '.join(COMMANDS)}"
    if isinstance(error, UnusedCliTokensError):
        return "too many arguments: a value with spaces needs quotes, and each value of a list needs its own flag"
    if isinstance(cause := error.__cause__, ValidationError):
        flags = {argument.name for argument in error.app.assemble_argument_collection()} if error.app else set()
        problems = []
        for problem in cause.errors():
            named = [flag for part in problem["loc"] if (flag := f"--{part}".replace("_", "-")) in flags]
            problems.append(": ".join([*named[:1], problem["msg"].removeprefix("Value error, ")]))
        return "; ".join(problems)
    if isinstance(error, CoercionError) and error.argument and re.search("Secret|dict", str(error.argument.hint)):
        return f"{error.argument.name}: the value has the wrong type"
    return re.sub(r"(--[\w.-]+)=\S*?(\.?(\s|$))", r"\1\2", str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    print("ufaformer:", logs.redact(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
