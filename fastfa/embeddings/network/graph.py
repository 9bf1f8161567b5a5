"""Check that an ONNX graph is complete in itself, and run it with onnxruntime."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_USUAL_OUTPUTS = ("embs", "embedding")


def _libraries() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise FastfaError("a network needs fastfa's extra onnx: pip install '.[onnx]'") from None
    return onnx, onnxruntime


def _parts(message: Any) -> Iterator[Any]:
    """A protobuf message, and all those inside it."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            is_single = hasattr(value, "DESCRIPTOR")
            for inner in [value] * message.HasField(field.name) if is_single else value:
                yield from _parts(inner)


def checked_model(data: bytes, name: object) -> Any:
    """Parse a graph, and refuse one that would open other files or run other code."""
    onnx, _ = _libraries()
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise FastfaError(f"{name} is no ONNX file, or is damaged: export or download it again")
    parts, own = list(_parts(model)), {(x.domain, x.name) for x in model.functions}
    tensors = (x for x in parts if isinstance(x, onnx.TensorProto))
    if any(x.external_data or x.data_location == x.EXTERNAL for x in tensors):
        raise FastfaError(f"{name} keeps weights in other files: save it as one, with onnx.save")
    used = {(x.domain, x.op_type) for x in parts if isinstance(x, onnx.NodeProto)}
    if custom := sorted(".".join(x) for x in used - own if x[0] not in _STANDARD_DOMAINS):
        raise FastfaError(
            f"{name} has the custom operator(s) {some(custom)}: export it with ONNX's own"
        )
    return model


def without_notes(model: Any) -> bytes:
    """A model's bytes, less the notes in which exporters leave their machine's paths."""
    for part in _parts(model):
        for name in {"doc_string", "metadata_props"}.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(name)
    return bytes(model.SerializeToString())


class Graph:
    """A graph with one input, ready to run. Threads share it, and each run takes one core."""

    def __init__(self, data: bytes) -> None:
        checked_model(data, "the model's network")  # a model file may come from anyone
        _, runtime = _libraries()
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level, options.enable_mem_pattern = 4, False
        try:
            self._session = runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            raise FastfaError(
                f"onnxruntime cannot load the network ({error}): upgrade it"
            ) from None
        inputs = self._session.get_inputs()
        outputs = [x.name for x in self._session.get_outputs()]
        outputs = [x for x in outputs if x in _USUAL_OUTPUTS] or outputs
        if len(inputs) != 1 or len(outputs) != 1 or inputs[0].type != "tensor(float)":
            raise FastfaError(
                f"the network takes {some(x.name for x in inputs)} and gives {some(outputs)}: "
                "export it with one input of float32, and one output"
            )
        self._input, self._outputs = inputs[0].name, outputs
        # The input's sizes, with None for each that may vary.
        self.shape = [x if isinstance(x, int) and x > 0 else None for x in inputs[0].shape]

    def run(self, values: Array) -> Array:
        """The output for one item, which gets as many leading axes as the input has."""
        batch = values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)
        try:
            return np.asarray(self._session.run(self._outputs, {self._input: batch})[0], np.float32)
        except Exception as error:
            raise FastfaError(f"the network failed on it ({str(error).strip():.300})") from None


graph_of = lru_cache(maxsize=2)(Graph)  # so that a cluster's worker loads it once
