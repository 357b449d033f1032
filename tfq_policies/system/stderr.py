"""Keeps what native code writes to standard error from the terminal."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from tfq_policies.errors import TfqError


@contextlib.contextmanager
def held_back(noise: bytes = b"") -> Iterator[None]:
    """Drops the lines written to standard error in the block that start with the pattern `noise`, by default all.

    Nothing is dropped if the block fails unexplained, or if `TF_CPP_MIN_LOG_LEVEL` is 0.
    """
    if sys.stderr is None or os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        is_unexplained = False
        try:
            yield
        except Exception as error:
            is_unexplained = not isinstance(error, TfqError)
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.writelines(line for line in held if is_unexplained or not re.match(noise, line))
