"""write_with_tf2onnx.py FOLDER: converts Keras's recurrent layers, with random weights.

A few activations give ONNX's LSTM or GRU, and the others a Loop. tf2onnx cannot convert GELU.
"""

import sys
from pathlib import Path

import tensorflow as tf
import tf2onnx
import tf_keras as keras

ACTIVATIONS = """elu exponential hard_sigmoid linear mish relu selu sigmoid softmax softplus
                 softsign swish tanh"""
LSTM, GRU, RNN = keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN
Bidirectional = keras.layers.Bidirectional
ALL = {"return_sequences": True}


def write(name, *layers, masked=False):
    x = keras.Input((None, 3), name="x")
    seen = keras.layers.Masking()(x) if masked else x
    model = keras.Model(x, [layer(seen) for layer in layers])
    path = str(Path(sys.argv[1], f"{name}.onnx"))
    tf2onnx.convert.from_keras(model, [tf.TensorSpec(x.shape, name="x")], output_path=path)


keras.utils.set_random_seed(0)
for i, activation in enumerate(ACTIVATIONS.split()):
    write(activation, (LSTM, GRU, RNN)[i % 3](4, activation, return_sequences=i % 2))
write("hard_lstm", LSTM(4, "relu", "hard_sigmoid", return_state=True, **ALL))
write(
    "both_ways", Bidirectional(LSTM(4, "tanh", "hard_sigmoid", **ALL)), Bidirectional(GRU(4, **ALL))
)
write("hard_gru", GRU(4, "relu", "hard_sigmoid", reset_after=False, go_backwards=True, **ALL))
write("masked", LSTM(4, **ALL), GRU(4), masked=True)
