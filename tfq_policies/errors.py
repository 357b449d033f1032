"""Errors whose message is the whole story: the command line prints them without a traceback."""


class TfqError(Exception):
    """A failure whose cause the message names."""


class ConfigError(TfqError, ValueError):
    """A setting is unknown, out of range, or does not fit the task."""


class SpecError(TfqError, ValueError):
    """A space, spec, mask or network output is unsupported or does not fit another."""


class DataError(TfqError, ValueError):
    """A log cannot be read, or holds an impossible step."""


class EnvironmentFault(TfqError, RuntimeError):
    """The environment cannot be made, raised an error, or gave an impossible step."""


class DivergenceError(TfqError, FloatingPointError):
    """An update had a loss or gradient that is not finite, and was not applied."""


class ClusterError(TfqError, ConnectionError):
    """Another process of a distributed run cannot be started or reached, or has been lost."""


class RunFolderError(TfqError, RuntimeError):
    """A run folder, checkpoint or export cannot be read or written as asked."""


class MissingLibrary(TfqError, ModuleNotFoundError):
    """A library is not installed. The message says what to run."""


def cause_of(message: str) -> str:
    """Returns the end of a TensorFlow operation's message, without the name of the operation and of its files."""
    return message.partition("\n")[0].rpartition("}} ")[2].partition(" [Op:")[0].rpartition("; ")[2].rstrip(". ")
