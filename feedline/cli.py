"""The `feedline` command."""

import errno
import signal
import sys
from importlib import import_module

from feedline.errors import FeedlineError, suggestion
from feedline.runtime.terminal import log, terminal_output

_OF_THE_DISK = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.EEXIST,
    errno.ENOTDIR,
)
COMMANDS = {
    "train": ("train a model, or a sweep of them", "[-m] [key=value ...]"),
    "check": ("audit the data and train nothing", "[training's key=value ...] [output=FOLDER]"),
    "runs": ("rank the runs below a folder", "[FOLDER] [--json]"),
    "predict": (
        "label new data with a run",
        "run=FOLDER input=PATH [output=predictions.csv] [dataset=FORMAT] [dataset.key=value ...]",
    ),
    "evaluate": (
        "score a run on labelled data",
        "run=FOLDER input=PATH [dataset=FORMAT] [dataset.key=value ...] [--json]",
    ),
    "export": ("write a run's model for use elsewhere", "run=FOLDER [output=model.onnx|model.pt2]"),
    "mapfile": ("write a map file from class folders", "input=FOLDER [output=map.txt]"),
    "cache": ("list the stores of decoded data, or remove those not in use", "[clear]"),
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
        print("\n".join(f"  {name:<10}{summary}" for name, (summary, _) in COMMANDS.items()))
        print("\n`feedline train --help` lists the formats, models and keys.")
        return 0
    if command not in COMMANDS:
        raise FeedlineError(
            f"Unknown command {command}.{suggestion(command, COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}."
        )
    if command != "train" and {"-h", "--help"} & set(arguments):
        summary, usage = COMMANDS[command]
        print(f"usage: feedline {command} {usage}\n\n{summary[0].upper()}{summary[1:]}.")
        return 0
    return import_module(f"feedline.commands.{command}").run(arguments)
