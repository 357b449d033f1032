"""PettingZoo's turn-based (AEC) environments as games."""

import difflib
import importlib.util
from collections.abc import Mapping
from typing import Any

import gymnasium
import pettingzoo

from tfq_policies.core.specs import ACTION_MASK, OBSERVATION
from tfq_policies.environments.games.base import Game, simultaneous
from tfq_policies.errors import EnvironmentFault, SpecError

# OpenSpiel has these games too, with the same numbers for their moves.
_OPEN_SPIEL_TWINS = {
    "pettingzoo.classic.connect_four.connect_four": "connect_four",
    "pettingzoo.classic.tictactoe.tictactoe": "tic_tac_toe",
}


class PettingZooGame(Game):
    """An `AECEnv`, whose mask is the `action_mask` entry of its observation or of its info."""

    @staticmethod
    def load(name: str, /, **arguments: Any) -> pettingzoo.AECEnv:
        """Makes a registered environment. Its family, such as `classic/`, may be left out."""
        families = {spec.name: spec.namespace for spec in pettingzoo.aec_registry.values()}
        stem = name.rpartition("/")[2].replace("_v", "-v").rpartition("-v")[0] or name.rpartition("/")[2]
        if stem not in families:
            nearest = difflib.get_close_matches(stem, families)
            suggestion = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
            raise EnvironmentFault(f"PettingZoo has no game {name!r}.{suggestion}")
        return pettingzoo.make(
            "aec", name if "/" in name or not families[stem] else f"{families[stem]}/{name}", **arguments
        )

    def __init__(self, env: pettingzoo.AECEnv | pettingzoo.ParallelEnv) -> None:
        metadata = getattr(env, "metadata", {})
        name = metadata.get("name", type(env.unwrapped).__name__)
        if isinstance(env, pettingzoo.ParallelEnv):
            raise simultaneous(f"The ParallelEnv {name}")
        if metadata.get("is_parallelizable"):
            raise simultaneous(name, " If they do, set its metadata['is_parallelizable'] to False.")
        self._env, self._agents = env, list(env.possible_agents)
        self._moves: list[int] = []
        self.seats, self.declared = len(self._agents), metadata.get("self_play", {})
        space, self.action_space = (
            self._common(getattr(env, kind), kind) for kind in ("observation_space", "action_space")
        )
        if not isinstance(self.action_space, gymnasium.spaces.Discrete):
            raise SpecError(f"Self-play needs a Discrete action space, but {name} has {self.action_space}.")
        self._entries: list[str] | None = None
        if isinstance(space, gymnasium.spaces.Dict) and ACTION_MASK in space.spaces:
            self._entries = [key for key in space if key != ACTION_MASK]
            space = gymnasium.spaces.Dict({key: space[key] for key in self._entries})
        self.observation_space = space[OBSERVATION] if self._entries == [OBSERVATION] else space

    def _common(self, space_of: Any, kind: str) -> Any:
        first, *others = map(space_of, self._agents)
        for agent, other in zip(self._agents[1:], others, strict=True):
            if other != first:
                raise SpecError(
                    f"One network plays every seat, so all need the same {kind}, but {self._agents[0]!r} has {first} "
                    f"and {agent!r} has {other}."
                )
        return first

    def reset(self, seed: int) -> None:
        self._env.reset(seed=seed)
        self._moves.clear()
        self._find_mover()

    def move(self, action: int) -> list[float]:
        self._env.step(action)
        self._moves.append(action)
        given = self._env.rewards
        rewards = [float(given.get(agent, 0)) for agent in self._agents]
        self._find_mover()
        return rewards

    def _find_mover(self) -> None:
        """Retires the agents that are out of a game which goes on. Those of a finished game stay, to be observed."""
        env = self._env
        for _ in range(self.seats):
            agent, terminations, truncations = env.agent_selection, env.terminations, env.truncations
            playing = [each for each in env.agents if not (terminations[each] or truncations[each])]
            self.is_over = not playing
            if agent in self._agents:  # A finished game may select no one.
                self.mover = self._agents.index(agent)
            if self.is_over or agent in playing:
                return
            env.step(None)
        raise EnvironmentFault(f"The game keeps selecting {agent!r}, for whom it has ended, while others play on.")

    def view(self, seat: int) -> tuple[Any, Any]:
        agent = self._agents[seat]
        observation: Any = self._env.observe(agent)
        if self._entries is None:
            info = self._env.infos.get(agent)
            return observation, info.get(ACTION_MASK) if isinstance(info, Mapping) else None
        return observation[OBSERVATION] if self._entries == [OBSERVATION] else observation, observation[ACTION_MASK]

    def is_truncated(self, seat: int) -> bool:
        agent = self._agents[seat]
        return bool(self._env.truncations.get(agent) and not self._env.terminations[agent])

    def describe(self, seat: int) -> str:
        if getattr(self._env, "render_mode", None) == "ansi":
            return str(self._env.render())
        state = self.open_spiel_state()
        return str(self.view(seat)[0] if state is None else state)

    def open_spiel_state(self) -> Any:
        twin = _OPEN_SPIEL_TWINS.get(type(self._env.unwrapped).__module__)
        if twin is None or not importlib.util.find_spec("pyspiel"):
            return None
        state = importlib.import_module("pyspiel").load_game(twin).new_initial_state()
        for action in self._moves:
            state.apply_action(action)
        return state

    def close(self) -> None:
        self._env.close()
