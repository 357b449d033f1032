"""Small games as PettingZoo environments. A position is a hashable tuple that begins with the seat to move."""

import itertools

import gymnasium
import numpy as np
import pettingzoo


class SmallGame(pettingzoo.AECEnv):
    """A subclass gives `start`, `legal`, `after` and `view`. The game ends when no move is legal."""

    seats, actions = 2, 0
    move_limit = None

    def __init__(self):
        self.possible_agents = [f"seat_{seat}" for seat in range(self.seats)]
        self.metadata = {"name": type(self).__name__}
        example = self.view(self.start(np.random.default_rng(0)), 0)
        self.spaces = gymnasium.spaces.Dict(
            observation=gymnasium.spaces.Box(-50, 50, np.shape(example)),
            action_mask=gymnasium.spaces.MultiBinary(self.actions),
        )

    def observation_space(self, agent):
        return self.spaces

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(self.actions)

    def seen(self, position, seat):
        mask = np.zeros(self.actions, np.int8)
        mask[self.legal(position) if seat == position[0] else []] = 1
        return {"observation": np.array(self.view(position, seat), np.float32), "action_mask": mask}

    def observe(self, agent):
        return self.seen(self.position, self.possible_agents.index(agent))

    def reset(self, seed=None, options=None):
        self.agents, self.moves = list(self.possible_agents), 0
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.infos = {agent: {} for agent in self.agents}
        self._enter(self.start(np.random.default_rng(seed)), [0] * self.seats)

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action in self.legal(self.position)
        self.moves += 1
        self._cumulative_rewards[self.agent_selection] = 0
        return self._enter(*self.after(self.position, action))

    def _enter(self, position, rewards):
        self.position, self.agent_selection = position, self.possible_agents[position[0]]
        self.rewards = dict(zip(self.possible_agents, rewards, strict=True))
        self.terminations = dict.fromkeys(self.agents, not self.legal(position))
        self.truncations = dict.fromkeys(self.agents, self.moves == self.move_limit)
        self._accumulate_rewards()


def paid(seat, amount):
    """Returns the rewards of two seats when one gains what the other loses."""
    return (amount, -amount) if seat == 0 else (-amount, amount)


class Coins(SmallGame):
    """Take 1, 2 or 3 coins from a row, and be paid the last one's worth. Taking 2 earns another turn."""

    actions, free_action = 3, 1
    worth = (0.2, -0.3, 0.1, 0.4, -0.2, 0.3)

    def start(self, generator):
        return 0, 0

    def legal(self, position):
        return list(range(min(3, len(self.worth) - position[1])))

    def after(self, position, action):
        seat, taken = position[0], position[1] + action + 1
        return (seat if action == self.free_action else 1 - seat, taken), paid(seat, self.worth[taken - 1])

    def view(self, position, seat):
        return np.arange(len(self.worth)) == position[1]


class Kalah(SmallGame):
    """Sowing that ends in one's own store earns another turn. The board is each seat's pits and then its store."""

    def __init__(self, pits=3, seeds=3):
        self.actions, self.seeds = pits, seeds
        super().__init__()

    def start(self, generator):
        return 0, ((self.seeds,) * self.actions + (0,)) * 2

    def view(self, position, seat):
        split = seat * (self.actions + 1)
        return position[1][split:] + position[1][:split]

    def legal(self, position):
        return [pit for pit, seeds in enumerate(self.view(position, position[0])[: self.actions]) if seeds]

    def after(self, position, action):
        seat, store = position[0], self.actions
        board = list(self.view(position, seat))
        seeds, board[action], pit = board[action], 0, action
        for _ in range(seeds):
            pit = (pit + 1) % (2 * store + 1)
            board[pit] += 1
        if pit < store and board[pit] == 1 and board[2 * store - pit]:
            board[store] += 1 + board[2 * store - pit]
            board[pit] = board[2 * store - pit] = 0
        result = 0
        if not (any(board[:store]) and any(board[store + 1 : -1])):
            result, board = np.sign(sum(board[: store + 1]) - sum(board[store + 1 :])), [0] * len(board)
        return (seat if pit == store else 1 - seat, self.view((seat, tuple(board)), seat)), paid(seat, result)


class Boxes(SmallGame):
    """Dots and boxes. Closing a box earns another turn. A position has the edges and seat 0's lead."""

    def __init__(self, rows=2, columns=2):
        flat = (rows + 1) * columns
        self.actions = flat + rows * (columns + 1)
        self.boxes = [
            (top := row * columns + column, top + columns, flat + top + row, flat + top + row + 1)
            for row, column in itertools.product(range(rows), range(columns))
        ]
        super().__init__()

    def start(self, generator):
        return 0, (0,) * self.actions, 0

    def view(self, position, seat):
        return (*position[1], paid(0, position[2])[seat])

    def legal(self, position):
        return [edge for edge, is_drawn in enumerate(position[1]) if not is_drawn]

    def after(self, position, action):
        seat, edges = position[0], (*position[1][:action], 1, *position[1][action + 1 :])
        closed = sum(action in box and all(edges[edge] for edge in box) for box in self.boxes)
        lead = position[2] + paid(seat, closed)[0]
        return (seat if closed else 1 - seat, edges, lead), paid(0, np.sign(lead) if all(edges) else 0)


class TicTacToe(SmallGame):
    """It has the observations and the moves of PettingZoo's."""

    actions = 9
    lines = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))

    def start(self, generator):
        return 0, (None,) * 9, False

    def view(self, position, seat):
        return np.reshape([(owner == seat, owner == 1 - seat) for owner in position[1]], (3, 3, 2))

    def legal(self, position):
        return [] if position[2] else [cell for cell, owner in enumerate(position[1]) if owner is None]

    def after(self, position, action):
        seat, board = position[0], (*position[1][:action], position[0], *position[1][action + 1 :])
        wins = any(all(board[cell] == seat for cell in line) for line in self.lines)
        return (1 - seat, board, wins), paid(seat, int(wins))


class Gifts(SmallGame):
    """Three seats move twice each. A move pays its number to the seat before the mover, and twice that to the next."""

    seats, actions = 3, 2

    def start(self, generator):
        return 0, 0

    def legal(self, position):
        return [0, 1] if position[1] < 6 else []

    def after(self, position, action):
        return ((position[0] + 1) % 3, position[1] + 1), np.roll([0, 2 * action, action], position[0])

    def view(self, position, seat):
        return np.arange(7) == position[1]


class Bluff(SmallGame):
    """Seat 0 alone sees a coin, and folds for -1 or bets. Seat 1 then folds for -1, or calls and the coin pays 2."""

    actions = 2

    def start(self, generator):
        return 0, int(generator.choice([-1, 1])), False

    def legal(self, position):
        return [] if position[2] else [0, 1]

    def after(self, position, action):
        seat, coin, _ = position
        rewards = paid(seat, -1) if action == 0 else paid(0, 2 * coin * seat)
        return (1, coin, action == 0 or seat == 1), rewards

    def view(self, position, seat):
        return (position[1], 0) if seat == 0 else (0, 1)
