"""Runs ONNX graphs on one thread, refusing any that would read other files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from streamer.errors import InputError
from streamer.records import Floats


class Graph:
    def __init__(self, data: bytes, name: str) -> None:
        try:
            model = onnx.load_model_from_string(data)
        except DecodeError as error:
            raise InputError(f"{name} is damaged: it is not an ONNX network") from error
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in _tensors(model)):
            raise InputError(f"{name} refers to outside files. Save the network with its weights inside it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{name} cannot be run by onnxruntime: {error}") from error
        self.inputs = self._session.get_inputs()
        self.outputs = [output.name for output in self._session.get_outputs()]
        self._names = [value.name for value in self.inputs]
        self._takes_one = bool(self.inputs) and self.inputs[0].shape[:1] == [1]

    def run(self, *inputs: Floats, outputs: Sequence[str] | None = None) -> list[Floats]:
        """Outputs for a batch. A row's result does not depend on the rest of the batch."""
        count = len(inputs[0])
        if self._takes_one:
            singles = [self._run([x[i : i + 1] for x in inputs], outputs) for i in range(count)]
            return [np.concatenate(parts) for parts in zip(*singles, strict=True)]
        if count == 1:
            # A single row takes another matrix kernel, whose last bits differ.
            return [y[:1] for y in self._run([np.concatenate([x, x]) for x in inputs], outputs)]
        return self._run(inputs, outputs)

    def _run(self, inputs: Sequence[Floats], outputs: Sequence[str] | None) -> list[Floats]:
        results: list[Floats] = self._session.run(outputs, dict(zip(self._names, inputs, strict=True)))
        return results


def _tensors(message: Message) -> Iterator[Any]:
    """Every tensor, in subgraphs, functions and attributes too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)
