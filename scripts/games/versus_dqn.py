"""Times this package and OpenSpiel's DQN self-play on tic-tac-toe, and scores both exactly.

python -m scripts.games.versus_dqn ours [STEPS...]
python -m scripts.games.versus_dqn peer [CPU_SECONDS...]    (needs torch and open_spiel, but not TensorFlow)

Times are CPU seconds after the imports. The peer has the settings of OpenSpiel's dqn_breakthrough_pytorch.py.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pyspiel

GAME = pyspiel.load_game("tic_tac_toe")


def report(label: str, seconds: float, choose: Callable[[pyspiel.State], int]) -> None:
    """Prints the mean return against random moves and the worst return against any, from each seat."""
    known: dict[tuple[str, int], tuple[float, float]] = {}

    def returns(state: pyspiel.State, seat: int) -> tuple[float, float]:
        if state.is_terminal():
            return state.returns()[seat], state.returns()[seat]
        if (key := (str(state), seat)) not in known:
            moves = [choose(state)] if state.current_player() == seat else state.legal_actions()
            means, worst = zip(*(returns(state.child(move), seat) for move in moves), strict=True)
            known[key] = float(np.mean(means)), min(worst)
        return known[key]

    means, worst = zip(*(returns(GAME.new_initial_state(), seat) for seat in (0, 1)), strict=True)
    print(f"{label}, {seconds:.0f} CPU s: {np.mean(means):.3f} against random moves, at worst {worst}", flush=True)


def ours(steps: int) -> None:
    from tfq_policies import CompiledPolicy, train
    from tf_agents.trajectories import time_step  # isort: skip

    started = time.process_time()
    policy = CompiledPolicy(train("open_spiel/tic_tac_toe", steps=steps).policy)

    def choose(state: pyspiel.State) -> int:
        view = np.reshape(state.observation_tensor(), GAME.observation_tensor_shape())
        seen = {"observation": view, "action_mask": state.legal_actions_mask()}
        return int(policy.action(time_step.TimeStep(0, 0.0, 1.0, seen)).action)

    report(f"{steps:,} steps", time.process_time() - started, choose)


def peer(stops: list[int]) -> None:
    from open_spiel.python import rl_environment
    from open_spiel.python.pytorch import dqn

    env = rl_environment.Environment(GAME)
    settings = {"hidden_layers_sizes": [64, 64], "replay_buffer_capacity": 100_000, "batch_size": 32}
    agents = [dqn.DQN(seat, GAME.observation_tensor_size(), 9, **settings) for seat in (0, 1)]

    def choose(state: pyspiel.State) -> int:
        agent = agents[state.current_player()]
        return int(agent.act_epsilon_greedy(state.observation_tensor(), state.legal_actions(), 0.0)[0])

    seconds, steps = 0.0, 0
    for stop in stops:
        started = time.process_time() - seconds
        while (seconds := time.process_time() - started) < stop:
            step = env.reset()
            while not step.last():
                step = env.step([agents[step.current_player()].step(step).action])
                steps += 1
            for agent in agents:
                agent.step(step)
        report(f"{steps:,} steps", seconds, choose)


if __name__ == "__main__":
    numbers = list(map(int, sys.argv[2:]))
    if sys.argv[1] == "peer":
        peer(numbers or [30, 60, 120, 240])
    else:
        for each in numbers or [20_000, 100_000]:
            ours(each)
