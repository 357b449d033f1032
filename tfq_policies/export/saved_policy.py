"""Plays a SavedModel export from NumPy."""

import functools
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.export import saved_model, signature
from tfq_policies.export.interface import Interface
from tfq_policies.export.manifest import Manifest
from tfq_policies.export.serving import ServedPolicy
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.xla import compilation
from tfq_policies.xla.direct_call import DirectCall


class SavedPolicy(CompiledPolicy, ServedPolicy):
    """An exported folder, as a `PyPolicy` that also has `act`."""

    def __init__(self, path: Path) -> None:
        with saved_model.opened(path) as (_, self.model, self._description):
            super().__init__(_ExportedPolicy(self.model, self._description))
        self.interface = Interface(self._description.to_json())
        self._input_specs = signature.input_specs(self._description)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: randomness.Seed = None) -> PolicyStep:
        outer = np.shape(time_step.step_type)
        for leaf in self.interface.observations:
            leaf.read(time_step.observation, outer)
        return super()._action(time_step, policy_state, seed)

    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        call, names = self._signature
        leaves = [inputs[name].astype(spec.dtype.as_numpy_dtype) for name, spec in self._input_specs.items()]
        return dict(zip(names, call(leaves), strict=True))

    @functools.cached_property
    def _signature(self) -> tuple[DirectCall, list[str]]:
        """The call and the names of its outputs. A server's batch sizes vary, and XLA would compile for each."""
        serve = self.model.signatures["serving_default"]

        def flat(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
            return serve(**dict(zip(self._input_specs, leaves, strict=True)))

        return DirectCall(flat, list(self._input_specs.values()), jit_compile=False), sorted(serve.structured_outputs)


class _ExportedPolicy(ValuePolicy):
    """Calls the signature of a loaded export."""

    def __init__(self, model: tf.Module, description: Manifest) -> None:
        # A loaded graph has no Python side that compiling could miss, so this is all that needs asking.
        suits_xla = compilation.suits_xla(model.signatures["serving_default"])
        super().__init__(
            time_step_spec(description.observation_spec),
            description.action_spec,
            description.state_spec or (),
            clip=False,
            jit_compile=suits_xla and description.jit_compile is not False,
        )
        self.is_stochastic = description.is_stochastic
        self._model = model
        self._description = description

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> NoReturn:
        raise SpecError("An exported policy gives actions, but no distribution.")

    def _decide(
        self, time_step: TimeStep, policy_state: Nest, rate: None, seed: tf.Tensor | None
    ) -> tuple[PolicyStep, Any]:
        description = self._description
        given = dict(zip(description.observation_names, tf.nest.flatten(time_step.observation), strict=True))
        given.update(policy_state, **{signature.SEED: seed})
        inputs = {name: tf.cast(given[name], spec.dtype) for name, spec in signature.input_specs(description).items()}
        outputs = self._model.signatures["serving_default"](**inputs)
        action = tf.nest.pack_sequence_as(description.action_spec, [outputs[name] for name in description.action_names])
        return PolicyStep(action, {name: outputs[name] for name in description.state_spec} or ()), None
