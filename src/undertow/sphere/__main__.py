"""The `undertow-sphere` command: runs it, and turns each way of failing into a message."""

from __future__ import annotations

import signal
import sys
import warnings
from collections.abc import Sequence

from undertow.sphere.checks import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from undertow.sphere.command import run  # here, since it needs the extra

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            run(arguments)
    except InputError as error:
        _say(f"Error: {error}")
    except ModuleNotFoundError as error:
        _say(f"Error: the package {error.name} is not installed.")
        _say('Fix: pip install "undertow[sphere]", and any library that you name with --vjp.')
    except OSError as error:
        _say(f"Error: {error}\nFix: check that the folder for the results can take new files.")
    except KeyboardInterrupt:
        _say("\nStopped. No file was left half-written.")
        return 130
    else:
        return 0
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 1


def _say(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
