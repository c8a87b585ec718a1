"""Building a model for ONNX Runtime's WebGPU provider, which runs on Vulkan, and running it there.

It needs the packages onnx, onnxruntime and onnxruntime-ep-webgpu.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu as provider
from numpy.typing import NDArray
from onnx import helper, numpy_helper

VERSION = f"ONNX Runtime {onnxruntime.__version__}"
Feeds = Mapping[str, NDArray[Any]]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or a constant. Return the output's name."""
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(self._constants)}")
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        (domain, _, kind), output = kind.rpartition("."), f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def model(self, feeds: Feeds, output: str, dtype: str, shape: Sequence[int]) -> bytes:
        def value(name: str, dtype: Any, shape: Sequence[int]) -> Any:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, kind, shape)

        inputs = [value(name, array.dtype, array.shape) for name, array in feeds.items()]
        outputs = [value(output, dtype, shape)]
        graph = helper.make_graph(self._nodes, "peer", inputs, outputs, self._constants)
        newest = any(node.op_type == "RMSNormalization" for node in self._nodes)
        opsets = [helper.make_opsetid("", 23 if newest else 21)]
        opsets.append(helper.make_opsetid("com.microsoft", 1))
        made = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(made.SerializeToString())


@functools.cache
def _device() -> Any:
    # Without this it lists no device where sysfs shows no GPU, as in a container.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    return next(d for d in onnxruntime.get_ep_devices() if d.ep_name == provider.get_ep_name())


def runner(model: bytes, feeds: Feeds, captured: bool) -> Callable[[], Any]:
    """No node may fall back to the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_mem_pattern = 4, False
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    settings = {"dawnBackendType": "Vulkan", "powerPreference": "high-performance"}
    settings |= {"validationMode": "disabled", "preferredLayout": "NCHW"}
    settings |= {"storageBufferCacheMode": "simple", "enableGraphCapture": str(int(captured))}
    options.add_provider_for_devices([_device()], settings)
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    if not captured:
        return lambda: session.run(None, feeds)[0]

    def on_device(shape: Sequence[int], dtype: Any) -> Any:
        return session.create_ortvalue_from_shape_and_type(shape, dtype, "webgpu")

    binding, (output,) = session.io_binding(), session.get_outputs()
    inputs = [on_device(array.shape, array.dtype.type) for array in feeds.values()]
    for name, value in zip(feeds, inputs, strict=True):
        binding.bind_ortvalue_input(name, value)
    dtype = np.float16 if "float16" in output.type else np.float32
    binding.bind_ortvalue_output(output.name, on_device(output.shape, dtype))

    def run() -> Any:
        onnxruntime.copy_tensors(
            [*map(onnxruntime.OrtValue.ortvalue_from_numpy, feeds.values())], inputs
        )
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return run


def runners(model: bytes, feeds: Feeds) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Those that work of a plain run, and of a captured one."""
    for form in "run", "captured":
        try:
            (run := runner(model, feeds, form == "captured"))()
        except Exception as error:  # its errors have no base of their own
            print(f"ONNX Runtime failed ({form}): {str(error)[-200:]}", file=sys.stderr)
        else:
            yield form, run
