import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tests import modes
from tests.distributions.oracles import run
from tfq_policies.core import specs
from tfq_policies.errors import SpecError

INTEGERS = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64)


class SpecsTest(modes.TestCase):
    @modes.all_modes
    def test_the_shift_reaches_both_ends_of_every_integer_dtype(self, mode):
        cases = [(dtype, int(shift)) for dtype in INTEGERS for shift in (dtype.min, int(dtype.max) - 255)]

        def there_and_back(index):
            actions = [specs.to_action(index, shift, dtype) for dtype, shift in cases]
            return [(a, specs.to_index(a, shift)) for a, (_, shift) in zip(actions, cases, strict=True)]

        for (action, index), (dtype, shift) in zip(run(mode, there_and_back, [0, 255]), cases, strict=True):
            self.assertEqual((action.dtype, action.tolist()), (dtype.as_numpy_dtype, [shift, shift + 255]))
            self.assertAllEqual(index, [0, 255])

    def test_value_counts(self):
        self.assertEqual(specs.value_counts(BoundedTensorSpec([], tf.int8, -128, 127)), 256)
        self.assertAllEqual(specs.value_counts(BoundedTensorSpec([2], tf.int32, -1, [0, 3])), [2, 5])

    def test_value_counts_refuses_what_cannot_be_counted(self):
        for spec in (tf.TensorSpec([], tf.int32), BoundedTensorSpec([], tf.float32, 0, 1)):
            with self.assertRaisesRegex(SpecError, "integer dtype and bounds"):
                specs.value_counts(spec)
        with self.assertRaisesRegex(SpecError, "the limit is"):
            specs.value_counts(BoundedTensorSpec([], tf.int64, tf.int64.min, tf.int64.max))

    def test_masks_join_and_split(self):
        self.assertEqual(specs.split_mask(specs.join_mask("features", "mask")), ("features", "mask"))
        self.assertEqual(specs.split_mask(specs.join_mask({"observation": 1}, None)), ({"observation": 1}, None))

    def test_a_kind_is_read_from_the_name(self):
        for kind in specs.Kind:
            self.assertEqual(specs.kind_of(tf.TensorSpec([], name=kind.label("observation/a"))), kind)
        self.assertIsNone(specs.kind_of(tf.TensorSpec([], name="pixels")))

    def test_outer_dimensions(self):
        spec = {"a": BoundedTensorSpec([3], tf.int32, 0, 1, name="a")}
        self.assertEqual(specs.batched(spec, None, 2), {"a": tf.TensorSpec([None, 2, 3], tf.int32)})
        self.assertAllEqual(specs.zeros(spec, 2)["a"], np.zeros((2, 3)))

    @modes.all_modes
    def test_where_rows_selects_whole_rows(self, mode):
        found = run(
            mode, lambda c, a: specs.where_rows(c, [a, a[:, 0]], [-a, -a[:, 0]]), [True, False], [[1, 2], [3, 4]]
        )
        self.assertAllClose(found, [[[1, 2], [-3, -4]], [1, -3]])
