import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run
from tfq_policies import DuelingCategoricalLayer
from tfq_policies.errors import SpecError


class DuelingCategoricalLayerTest(modes.TestCase):
    @parameterized.parameters(
        ((), (7,)), ((2, 3), (7,)), ((2,), (2, 7)), ((2, 3), (2, 7)), ((2, 3), (2, 3, 7)), ((2, 3, 4), (2, 3, 7))
    )
    def test_each_embedding_decides_its_own_elements(self, action_shape, embedding_shape):
        layer = DuelingCategoricalLayer(5, action_shape)
        embedding, _ = oracles.masked_case(6, *embedding_shape)
        found = layer(embedding)
        self.assertEqual(found.batch_shape, (6, *action_shape))
        advantage_kernel, _, value_kernel, _ = layer.get_weights()
        advantages = (embedding @ advantage_kernel).reshape(6, *action_shape, 5)
        value = (embedding @ value_kernel).reshape(6, *action_shape, 1)
        self.assertAllClose(found.action_value(), value + advantages - advantages.mean(-1, keepdims=True), atol=1e-5)

    @parameterized.parameters(((), (2, 7)), ((2, 3), (3, 7)), ((2,), (2, 3, 7)), ((2, 3, 4), (2, 3, 4, 7)), ((2,), ()))
    def test_refuses_other_shapes_and_names_both(self, action_shape, embedding_shape):
        with self.assertRaises(SpecError) as caught:
            DuelingCategoricalLayer(5, action_shape)(tf.zeros([6, *embedding_shape]))
        self.assertIn(f"shape {embedding_shape} does not fit actions of shape {action_shape}", str(caught.exception))

    @modes.all_modes
    def test_mask_temperature_shift_and_gradients(self, mode):
        layer = DuelingCategoricalLayer(4, [2], shift=-1, action_dtype=tf.int64, summarize=True)
        embedding, _ = oracles.masked_case(3, 7)
        _, mask = oracles.masked_case(3, 2, 4)

        def ask(embedding, mask, temperature):
            with tf.GradientTape() as tape:
                d = layer(embedding, action_mask=mask, temperature=temperature)
                loss = tf.square(d.action_value(d.mode()))
            return d.sample(seed=SEED), d.action_value(), tape.gradient(loss, layer.trainable_weights)

        actions, q_values, gradients = run(mode, ask, embedding, mask, 0.0)
        self.assertAllEqual(actions, np.where(mask, q_values, -np.inf).argmax(-1) - 1)
        self.assertEqual([bool(np.abs(gradient).sum() > 0) for gradient in gradients], [True] * 4)

    def test_summaries_are_written_outside_xla_only(self):
        layer = DuelingCategoricalLayer(3, [2], shift=1, summarize=True, name="head")
        embedding, _ = oracles.masked_case(5, 7)
        folder = self.get_temp_dir()
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default():
            probs = layer(embedding, step=0).probs
            for step, jit_compile in ((1, False), (2, True)):
                tf.function(lambda x, step: layer(x, step=step).mode(), jit_compile=jit_compile)(embedding, step)
        writer.close()
        (path,) = tf.io.gfile.glob(f"{folder}/events*")
        events = [tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(path)]
        found = {(e.step, value.tag): tf.make_ndarray(value.tensor) for e in events for value in e.summary.value}
        means = np.mean(probs, axis=(0, 1))
        self.assertAllClose(found, {(s, f"head/probability/{a + 1}"): means[a] for s in (0, 1) for a in range(3)})

    def test_is_the_last_layer_of_a_keras_model_and_rebuilds_from_its_config(self):
        layer = DuelingCategoricalLayer(3, [2], dueling=False, temperature=0.5, shift=4, action_dtype="uint8")
        inputs = tf.keras.Input([7])
        model = tf.keras.Model(inputs, layer(tf.keras.layers.Dense(5)(inputs)))
        twin = tf.keras.models.model_from_json(model.to_json())
        twin.set_weights(model.get_weights())
        embedding, _ = oracles.masked_case(5, 7)
        found = twin(embedding)
        self.assertEqual((found.value, found.dtype), (None, tf.uint8))
        self.assertAllClose(found.mean(), model(embedding).mean())
