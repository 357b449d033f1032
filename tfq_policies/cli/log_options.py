"""The arguments that say where a log is, and what the columns of a table are for."""

from typing import Annotated

from typer import Argument, Option

Data = Annotated[str, Argument(metavar="DATA", help="A CSV, Parquet or .npz file, or a Minari data set.")]
Observation = Annotated[
    str | None, Option(metavar="COLUMNS", help="What the policy sees, as a,b or a*; by default all the other columns.")
]
Action = Annotated[str | None, Option(metavar="COLUMNS", help="What was done. Each column is a head of the action.")]
Reward = Annotated[str | None, Option(metavar="COLUMN", help="What it paid.")]
Terminated = Annotated[str | None, Option(metavar="COLUMN", help="True where an episode came to its end.")]
Truncated = Annotated[str | None, Option(metavar="COLUMN", help="True where an episode was cut off.")]
Episode = Annotated[str | None, Option(metavar="COLUMNS", help="The id of each row's episode.")]
Time = Annotated[str | None, Option(metavar="COLUMNS", help="What puts an episode's rows in order.")]
Mask = Annotated[str | None, Option(metavar="COLUMNS", help="One for each action, true where it was legal.")]
Category = Annotated[str | None, Option(metavar="COLUMNS", help="Names that look like numbers, such as a shop's id.")]
Ignore = Annotated[str | None, Option(metavar="COLUMNS", help="What to leave out of the observation.")]
