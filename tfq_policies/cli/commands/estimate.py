"""The `estimate` command."""

import dataclasses
import json
import logging
from typing import Annotated

from typer import Option

from tfq_policies.cli import log_options, startup
from tfq_policies.cli.options import Folder
from tfq_policies.data.columns import Columns
from tfq_policies.runs import run_folder


def estimate(
    folder: Folder,
    data: log_options.Data,
    horizon: Annotated[
        int | None, Option(min=1, metavar="N", help="The most steps in an episode; by default the longest logged.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    observation: log_options.Observation = None,
    action: log_options.Action = None,
    reward: log_options.Reward = None,
    terminated: log_options.Terminated = None,
    truncated: log_options.Truncated = None,
    episode: log_options.Episode = None,
    time: log_options.Time = None,
    mask: log_options.Mask = None,
    category: log_options.Category = None,
    ignore: log_options.Ignore = None,
) -> None:
    """Estimate the exported policy's return from logged steps. Columns are by default those that it was fitted to."""
    columns = Columns(observation, action, reward, terminated, truncated, episode, time, mask, category, ignore)
    run_folder.find_export(folder)
    startup.load_libraries()
    from tfq_policies.training.estimate import estimate as judge

    logging.getLogger(judge.__module__).addHandler(logging.NullHandler())  # Its warning is part of the summary.
    result = judge(folder, data, horizon=horizon, **columns.given())
    print(json.dumps(dataclasses.asdict(result) | {"is_covered": result.is_covered}) if as_json else result.summary())
