"""Keeps convolutions and their gradients fast inside an XLA loop.

XLA's CPU back end has a fast kernel only for convolutions in one layout, and converts others to it only outside
loops. A gradient is in another layout, so in a loop it runs tens of times slower. Here it is written as an
ordinary convolution instead. That kernel is slow on few channels, where one product over patches does the same.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfq_policies.xla.compilation import barrier

Pair = Sequence[int]

_LARGEST_PATCH, _WIDEST_IMAGE = 100, 16


def _suits_patches(op: tf.Operation, images: tf.Tensor, kernel: tf.Tensor) -> bool:
    settings = [op.get_attr(name) for name in ("data_format", "padding", "strides", "dilations")]
    return (
        settings == [b"NHWC", b"VALID", [1] * 4, [1] * 4]
        and all(tensor.shape.is_fully_defined() for tensor in (images, kernel))
        and images.shape[-1] == kernel.shape[-2]
        and kernel.shape[:3].num_elements() <= _LARGEST_PATCH
        and images.shape[2] <= _WIDEST_IMAGE
    )


def _patches(images: tf.Tensor, reach: Pair) -> tf.Tensor:
    """Returns a row for each place of the kernel, with the pixels under it."""
    batch, height, width, channels = images.shape
    rows, span = tf.reshape(images, [batch, height, width * channels]), reach[1] * channels
    strips = tf.stack([rows[..., left * channels :][..., :span] for left in range(width - reach[1] + 1)], 2)
    patches = tf.concat([strips[:, top : top + height - reach[0] + 1] for top in range(reach[0])], -1)
    return barrier(tf.reshape(patches, [-1, reach[0] * span]))


def forward(op: tf.Operation) -> tf.Tensor | None:
    """Returns a small `Conv2D` as one product over patches, if it is one."""
    images, kernel = op.inputs
    if not _suits_patches(op, images, kernel):
        return None
    sums = tf.matmul(_patches(images, kernel.shape[:2]), tf.reshape(kernel, [-1, kernel.shape[-1]]))
    return tf.reshape(sums, op.outputs[0].shape)


def gradient(op: tf.Operation) -> tf.Tensor | None:
    """Returns a `Conv2DBackpropInput` or `Conv2DBackpropFilter` as an ordinary convolution, if it can be one."""
    inputs, result = list(op.inputs), op.outputs[0]
    setting, is_for_input = op.get_attr, op.type == "Conv2DBackpropInput"
    images, kernel, upstream = (result, *inputs[1:]) if is_for_input else (inputs[0], result, inputs[2])
    is_ordinary = (
        all(tensor.shape.is_fully_defined() for tensor in (images, kernel, upstream))
        and setting("data_format") == b"NHWC"
        and setting("padding") != b"EXPLICIT"
        and set(setting("dilations")) == {1}
        and images.shape[-1] == kernel.shape[-2]
    )
    if not is_ordinary:
        return None
    if not is_for_input and _suits_patches(op, images, kernel):
        rows = tf.reshape(upstream, [-1, kernel.shape[-1]])
        return tf.reshape(tf.matmul(_patches(images, kernel.shape[:2]), rows, transpose_a=True), kernel.shape)
    strides = setting("strides")[1:3]
    sides = zip(images.shape[1:3], kernel.shape[:2], upstream.shape[1:3], strides, strict=True)
    margins = [max((count - 1) * stride + reach - size, 0) for size, reach, count, stride in sides]
    padding = [[margin // 2, margin - margin // 2] for margin in margins]
    if is_for_input:
        return _input_gradient(images.shape[1:3], kernel, upstream, strides, padding)
    return _kernel_gradient(images, kernel.shape[:2], upstream, strides, padding)


def _kernel_gradient(
    images: tf.Tensor, reach: Pair, upstream: tf.Tensor, strides: Pair, padding: Sequence[Pair]
) -> tf.Tensor:
    """Slides the upstream gradient over the images, with the batch and the channels exchanged."""
    exchanged, window = tf.transpose(images, [3, 1, 2, 0]), tf.transpose(upstream, [1, 2, 0, 3])
    sums = tf.nn.conv2d(exchanged, window, 1, [[0, 0], *padding, [0, 0]], dilations=strides)
    return tf.transpose(sums[:, : reach[0], : reach[1]], [1, 2, 0, 3])


def _input_gradient(
    size: Pair, kernel: tf.Tensor, upstream: tf.Tensor, strides: Pair, padding: Sequence[Pair]
) -> tf.Tensor:
    """Slides the reversed kernel over the upstream gradient. A block of one stride's pixels counts as one pixel."""
    channels, filters = kernel.shape[2:]
    spans, filling, margins, offsets = [], [], [], []
    for axis, stride in enumerate(strides):
        span, (skipped, offset) = math.ceil(kernel.shape[axis] / stride), divmod(padding[axis][0], stride)
        blocks = math.ceil((offset + size[axis]) / stride)
        spans.append(span)
        filling.append([0, span * stride - kernel.shape[axis]])
        margins.append([span - 1 - skipped, blocks + skipped - upstream.shape[1 + axis]])
        offsets.append(offset)
    kernel = tf.reshape(tf.pad(kernel, [*filling, [0, 0], [0, 0]]), [spans[0], strides[0], spans[1], -1, filters])
    kernel = tf.reshape(tf.transpose(kernel, [0, 2, 4, 1, 3]), [*spans, filters, -1])
    sums = tf.nn.conv2d(upstream, tf.reverse(kernel, [0, 1]), 1, [[0, 0], *margins, [0, 0]])
    batch, rows, columns, _ = sums.shape
    sums = tf.transpose(tf.reshape(sums, [batch, rows, columns, strides[0], -1]), [0, 1, 3, 2, 4])
    sums = tf.reshape(sums, [batch, rows * strides[0], columns * strides[1], channels])
    return sums[:, offsets[0] : offsets[0] + size[0], offsets[1] : offsets[1] + size[1]]
