"""Registers two of MinAtar's games, with their minimal action sets and sticky actions."""

import gymnasium

for name, game in {"Breakout": "breakout", "SpaceInvaders": "space_invaders"}.items():
    gymnasium.register(
        f"MinAtar/{name}-v1", "minatar.gym:BaseEnv", kwargs={"game": game, "use_minimal_action_set": True}
    )
