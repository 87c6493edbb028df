"""A convolution and a matrix product, which use cuDNN and cuBLAS on a GPU."""

import tensorflow as tf


def run(on_gpu: bool) -> None:
    if on_gpu and not tf.config.list_physical_devices("GPU"):
        raise RuntimeError("TensorFlow does not see the GPU, and would compute on the CPU")
    with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
        image = tf.nn.conv2d(tf.ones([1, 3, 3, 1]), tf.ones([2, 2, 1, 1]), 1, "VALID")
        square = tf.reshape(image, [2, 2])
        total = tf.reduce_sum(tf.matmul(square, square))
    if total.numpy() != 128:
        raise RuntimeError(f"it computed {total.numpy()} in place of 128")
