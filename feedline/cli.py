"""The `feedline` command."""

import errno
import signal
import sys
from importlib import import_module

from feedline.errors import FeedlineError, suggestion
from feedline.reporting.console import log, terminal_output

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
COMMANDS = {
    "train": "train a model, or a sweep of them",
    "check": "audit the data and train nothing; takes the same overrides",
    "mapfile": "write a map file from class folders: input=FOLDER output=map.txt",
    "cache": "list the stores of decoded data; `cache clear` removes those not in use",
}


def main(arguments: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with terminal_output():
        try:
            return _dispatch(command, rest)
        except FeedlineError as error:
            log.error(error)
            return 1
        except OSError as error:
            if error.errno not in _OF_THE_DISK:
                raise
            log.error(f"{error.filename or 'A file'}: {error.strerror}.")
            return 1
        except KeyboardInterrupt as stop:
            return 128 + getattr(stop, "number", signal.SIGINT)


def _dispatch(command: str, arguments: list[str]) -> int:
    if sys.version_info >= (3, 14):
        raise FeedlineError(
            "Hydra does not run on Python 3.14 or later. "
            "Make the environment with Python 3.11, 3.12 or 3.13."
        )
    if command in ("-h", "--help"):
        print("usage: feedline COMMAND [key=value ...]\n")
        print("\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items()))
        print("\n`feedline train --help` lists the formats, models and keys.")
        return 0
    if command not in COMMANDS:
        raise FeedlineError(
            f"Unknown command {command}.{suggestion(command, COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}."
        )
    if command != "train" and {"-h", "--help"} & set(arguments):
        print(f"feedline {command}: {COMMANDS[command]}")
        return 0
    return import_module(f"feedline.commands.{command}").run(arguments)
