"""The settings of a training run. This module does not import TensorFlow."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from tfq_policies.errors import ConfigError
from tfq_policies.runs import settings, task_settings
from tfq_policies.runs.settings import Schedule, setting

Code = Callable[..., Any]
Factory = str | Code
_TINY = 1e-30
_LONGEST_ATARI_GAME = 27_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Flat, checked settings. Every `*_steps` key counts environment steps.

    A schedule is a number, or `(start, end, length)`, which moves linearly over `length` environment steps.
    """

    steps: int = setting(100_000, "How long to train.", 0)
    seed: int = setting(0, "Seeds the weights, the exploration, the replay and the environment.", 0, 2**32 - 1)
    num_envs: int = setting(
        "auto", "Copies of the environment to step together. A vector environment has its own.", 1, 65_536
    )
    xla: bool | Literal["auto"] = setting("auto", "Whether to compile with XLA; `auto` does if the network allows.")

    env_args: Mapping[str, Any] = setting({}, "Keyword arguments for making the environment.")
    wrappers: Any = setting((), "Wrappers, innermost first: each a `module:name`, or `{name = {arguments}}`.")
    observation_keys: Any = setting((), "The entries of a `Dict` observation to use; by default all but text.")
    drop_observation_keys: Any = setting((), "Entries of a `Dict` observation to leave out.")
    atari_preprocessing: bool = setting(True, "Give an `ALE/` id the standard preprocessing, with 4 stacked frames.")
    eval_env: Factory = setting("", "The id of another environment to evaluate on.")
    eval_env_args: Mapping[str, Any] = setting({}, "Changes to `env_args` for evaluation.")
    eval_wrappers: Any = setting("same", "Wrappers for evaluation, in place of `wrappers`.")
    legacy_inputs: bool = setting(False, "Read images and preprocessed observations as release 0.1 did, for its runs.")

    hidden: tuple[int, ...] = setting("auto", "The widths of the hidden layers.", 1)
    conv: tuple[tuple[int, int, int], ...] | Literal["auto"] = setting(
        "auto", "`[filters, kernel, stride]` for each convolution; `auto` picks them for images.", 1
    )
    layer_norm: bool = setting("auto", "Normalise each hidden layer; `auto` does, except in a large game.")
    dueling: bool = setting(True, "Split Q into a state value and advantages.")
    advantage_scale: float = setting("auto", "Multiplies those advantages, which then change more slowly.", _TINY)
    lstm_size: int = setting(0, "The size of an LSTM after the hidden layers; 0 for none.", 0)
    network: Factory = setting("", "Your own network, as `module:name`.")
    network_args: Mapping[str, Any] = setting({}, "Its keyword arguments.")
    preprocessor: Factory = setting("", "Your own preprocessor, as `module:name`.")
    preprocessor_args: Mapping[str, Any] = setting({}, "Its keyword arguments.")
    frame_stack: int = setting(1, "How many of the latest observations the network sees.", 1, 1024)
    normalize_observations: bool = setting(True, "Standardise the numbers in an observation, inside the model.")
    normalize_rewards: bool = setting(True, "Standardise returns for learning. Q-values keep the task's units.")

    head: Literal["auto", "scalar", "c51", "qr", "iqn", "naf"] | Code = setting(
        "auto", "What each action gets; `auto` is `scalar`, or `naf` for a continuous action."
    )
    joint: bool | Literal["auto"] = setting(
        "auto", "Give each combination of a structured action its own value; `auto` does if there are few."
    )
    action_bins: int = setting(0, "Divides each element of a continuous action into so many values.", 0, 100_000)
    atoms: int = setting(51, "C51's number of atoms.", 2, 1024)
    v_min: float = setting("auto", "C51's lowest return.")
    v_max: float = setting("auto", "C51's highest return.")
    quantiles: int = setting(16, "The number of quantiles of QR-DQN and IQN.", 1, 1024)

    gamma: float = setting(0.99, "The discount.", 0, 1)
    action_gap: Schedule = setting(
        "auto", "The share of an action's shortfall from the best that is taken off its target; a schedule.", 0, 1
    )
    n_step: int = setting("auto", "The most rewards in a return before it bootstraps.", 1, 256)
    td_lambda: Schedule | Literal["off"] = setting(
        "auto",
        "The lambda of the returns, which stop at exploratory actions; a schedule. `off` gives plain n-step returns.",
        0,
        1,
    )
    double: bool = setting(True, "Let the online network select the next action.")
    loss: Literal["huber", "squared"] | Code = setting("squared", "The loss of the `scalar` and `naf` heads.")
    reward_scale: float = setting(1.0, "Multiplies rewards, and so Q-values, unless `normalize_rewards`.", _TINY)
    optimizer: Factory = setting("", "Your own optimizer, as `module:name`; by default Adam.")
    muon: bool = setting(
        "auto", "Step the matrices between hidden layers with Muon; `auto` does if `hidden` is `auto` and small."
    )
    learning_rate: Schedule = setting("auto", "The optimizer's step size; a schedule.", 0)
    adam_epsilon: float = setting(1e-7, "Adam's epsilon.", _TINY)
    max_gradient_norm: float = setting(10.0, "Clips the global norm of the gradients; 0 for no clipping.", 0)
    batch_size: int = setting("auto", "Transitions, or recurrent windows, in an update.", 1, 2**20)
    sequence_length: int = setting(8, "Transitions in a window of a recurrent network.", 1, 4096)
    steps_per_round: int = setting("auto", "Environment steps in a round.", 1)
    updates_per_round: int = setting("auto", "Updates after them.", 0)
    overlap: bool = setting(
        "auto", "Step Python environments during a round's updates, if it has 8 or more; `auto` does, except in a game."
    )
    learning_starts: int = setting("auto", "Steps of uniformly random legal actions before the first update.", 0)
    target_update_steps: int = setting("auto", "Steps between updates of the target network.", 1)
    target_update_tau: float = setting(1.0, "The share of the way that each moves it; 1 copies.", _TINY, 1)

    exploration: Literal["epsilon", "boltzmann"] | Code = setting(
        "auto", "How to explore; `auto` is `epsilon`, or `boltzmann` in a large game."
    )
    epsilon: Schedule = setting("auto", "The chance of a random action; a schedule.", 0, 1)
    temperature: Schedule = setting("auto", "Boltzmann's temperature; a schedule.", 0)
    hold_steps: int = setting("auto", "The most steps for which a random action is held; 1 for none.", 1, 2**30)
    novelty: Schedule = setting("auto", "The bonus for a rare state while rewards are sparse; a schedule.", 0)

    replay_capacity: int = setting("auto", "Frames in the replay, over all environments.", 2)
    recency: Schedule = setting("auto", "How much more often new steps are replayed; 1 for no more; a schedule.", 1)
    prioritized: bool = setting(False, "Replay transitions in proportion to their TD error.")
    priority_alpha: float = setting(0.6, "How much priorities count.", 0, 1)
    priority_beta: Schedule = setting("auto", "How much importance weights correct; a schedule.", 0, 1)
    priority_epsilon: float = setting(1e-6, "Added to each absolute TD error.", 0, 1)

    start_from: str = setting("", "A run or an export whose weights this run begins with.")
    data: str = setting("", "A log that `train` puts in the replay before it plays.")
    penalty: float | Literal["auto", "clone"] = setting(
        "auto", "The weight of `fit`'s conservative penalty; `clone` for behaviour cloning.", 0
    )
    eval_steps: int | Literal["auto"] = setting(
        "auto", "Steps between evaluations; 0 for none. `auto` is 10,000, or more if episodes are long.", 0
    )
    eval_max_episode_steps: int = setting(10_000, "An evaluation cuts an episode short here.", 1)
    eval_episodes: int = setting(20, "Episodes in an evaluation.", 1)
    stop_return: float = setting(math.inf, "Stop once an evaluation's mean return reaches this.", -math.inf, math.inf)
    checkpoint_steps: int = setting(100_000, "Steps between checkpoints; 0 for one at the end only.", 0)
    report_steps: int = setting(1_000, "Steps between rows of metrics.", 1)

    def __new__(cls, **values: Any) -> Config:
        settings.check_keys(cls, values)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if isinstance(self.data, os.PathLike):
            object.__setattr__(self, "data", os.fspath(self.data))
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, settings.checked(field, getattr(self, field.name)))
        for name in ("wrappers", "eval_wrappers", "observation_keys", "drop_observation_keys"):
            object.__setattr__(self, name, task_settings.checked(name, getattr(self, name)))
        if self.head == "c51" and (self.v_min == "auto") != (self.v_max == "auto") and self.normalize_rewards:
            raise ConfigError("Set both v_min and v_max, or leave both 'auto' for C51 to find its own range.")
        if "auto" not in (self.v_min, self.v_max) and self.v_min >= self.v_max:
            raise ConfigError(f"v_min must be below v_max, but they are {self.v_min:g} and {self.v_max:g}.")
        if self.action_bins and self.head == "naf":
            raise ConfigError("action_bins makes the action discrete, so head cannot be 'naf'. Set it to 'auto'.")
        if self.muon is True and (self.network or self.optimizer):
            raise ConfigError("muon is for the built-in network and optimizer. With your own, set it to false.")
        for name in ("network", "preprocessor"):
            if getattr(self, f"{name}_args") and not getattr(self, name):
                raise ConfigError(f"{name}_args is set, but {name} is not.")

    def preprocesses_atari(self, env: object) -> bool:
        """Says whether `env` is the id of an Atari game that gets the standard preprocessing."""
        return self.atari_preprocessing and isinstance(env, str) and env.rpartition(":")[2].startswith("ALE/")

    def fitted_to(self, env: object) -> Config:
        """Returns these settings with what `env` implies: an Atari game needs a memory, and is played to its end."""
        if not self.preprocesses_atari(env):
            return self
        is_left = isinstance(self.eval_max_episode_steps, settings.Default)
        fitted = self.replace(eval_max_episode_steps=_LONGEST_ATARI_GAME) if is_left else self
        return fitted.replace(frame_stack=4) if self.frame_stack == 1 and not self.lstm_size else fitted

    def replace(self, **changes: Any) -> Config:
        """Returns a copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Config:
        """Reads a TOML file. A key that it leaves out has its default."""
        values = settings.read(Path(path))
        try:
            return cls(**values)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    @classmethod
    def for_task(cls, env_id: str) -> Config:
        """Returns the task's preset if it has one, and otherwise the defaults."""
        name = env_id.rpartition(":")[2].removeprefix("xla/").replace("/", "-")
        presets = {preset.name: preset for preset in resources.files(__package__).joinpath("presets").iterdir()}
        return cls.load(str(presets[f"{name}.toml"])) if f"{name}.toml" in presets else cls()

    def to_dict(self) -> dict[str, Any]:
        """Returns every setting as a TOML file would hold it. A class or a function becomes its import path."""
        return {field.name: settings.plain(field.name, getattr(self, field.name)) for field in dataclasses.fields(self)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes every setting to a TOML file that `load` reads."""
        settings.write(self.to_dict(), Path(path))
