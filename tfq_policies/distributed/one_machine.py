"""Starts a server and actors beside the learner, and ends them with it."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tfq_policies.config import Config
from tfq_policies.distributed import addresses, central_learner, server
from tfq_policies.environments.lanes import Source
from tfq_policies.errors import ClusterError, ConfigError
from tfq_policies.training import job
from tfq_policies.training.metrics import Report
from tfq_policies.training.run_folder import RunFolder


@contextlib.contextmanager
def _child(*arguments: str) -> Iterator[subprocess.Popen]:
    """Runs a command that ends when its input closes, as it does even if this process is killed.

    In a session of its own, it outlives a Ctrl-C for as long as the learner needs it.
    """
    command = [sys.executable, "-m", "tfq_policies", *arguments, "--end-with-input"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def train(
    actors: int,
    env: Source,
    config: Config,
    folder: RunFolder | None,
    resume: bool,
    on_report: Callable[[Report], object] | None,
    on_notice: Callable[[str], object],
) -> job.Result:
    """Learns in this process. The caller has the user's consent to the server."""
    if not isinstance(env, str) or callable(config.network) or callable(config.preprocessor):
        raise ConfigError("Actors are new processes: name the environment, network and preprocessor as module:name.")
    server.experience_table(config)  # Refuses unfit settings here, rather than in a child.
    port = addresses.free_port()
    address = f"{addresses.LOOPBACK}:{port}"
    with contextlib.ExitStack() as stack:
        settings = Path(stack.enter_context(tempfile.TemporaryDirectory()), "config.toml")
        config.save(settings)
        task = (env, "--config", str(settings))
        serving = stack.enter_context(_child("serve", *task, "--port", str(port), "--expose"))
        role = ("act", *task, "--server", address, "--actors", str(actors))
        acting = {index: stack.enter_context(_child(*role, "--index", str(index))) for index in range(actors)}
        on_notice(f"The server is at {address}, and on every other network interface.")

        def watch() -> None:
            if serving.poll() is not None:
                raise ClusterError(f"Lost the Reverb server at {address}: it ended with status {serving.returncode}.")
            for index in [index for index, process in acting.items() if process.poll() is not None]:
                on_notice(f"Actor {index} ended with status {acting.pop(index).returncode}.")
            if not acting:
                raise ClusterError("Every actor has ended, so there is nothing more to learn from.")

        return central_learner.train(address, env, config, folder, resume, on_report, watch)
