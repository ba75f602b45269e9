"""Runs ONNX graphs on one thread, refusing any that would read other files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from streamer.base.errors import InputError
from streamer.base.records import Floats


class Graph:
    def __init__(self, data: bytes, name: str) -> None:
        # Outside data is found by a key of this name. Most graphs lack it, and are spared a slow import.
        if b"location" in data and _reads_other_files(data):
            raise InputError(f"{name} refers to outside files. Save the network with its weights inside it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{name} is damaged, or cannot be run by onnxruntime: {error}") from error
        self.inputs = self._session.get_inputs()
        self.outputs = [output.name for output in self._session.get_outputs()]
        self.output_shape = self._session.get_outputs()[0].shape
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


def _reads_other_files(data: bytes) -> bool:
    import onnx
    from google.protobuf.message import DecodeError, Message

    def external(message: Any) -> bool:
        """Looks in subgraphs, functions and attributes too."""
        if isinstance(message, onnx.TensorProto):
            return bool(message.data_location == onnx.TensorProto.EXTERNAL)
        parts = (value for field, value in message.ListFields() if field.message_type)
        return any(external(child) for part in parts for child in ([part] if isinstance(part, Message) else part))

    try:
        return external(onnx.load_model_from_string(data))
    except DecodeError:
        return False  # onnxruntime refuses it next
