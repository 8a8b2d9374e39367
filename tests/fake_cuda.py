"""Runs code for a GPU on the CPU, and fails where CUDA would for a tensor on the wrong device.

It shows nothing of CUDA's kernels, rounding, memory or speed.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
# These take tensors of both devices.
MIXING = {"copy_", "__set__", "backward", "grad", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}


@contextmanager
def fake_cuda():
    stand_ins = {
        "is_available": lambda: True,
        "synchronize": lambda *_: None,
        "is_current_stream_capturing": lambda: False,
    }
    # A CUDA build of torch would go on to ask the driver.
    no_driver = patch.object(torch.accelerator, "current_accelerator", lambda **_: None)
    with patch.multiple(torch.cuda, **stand_ins), no_driver, _Placement():
        yield


def _on_gpu(tensor):
    return tensor.is_sparse or getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _placed(result, on_gpu):
    for tensor in _tensors(result):
        if on_gpu and not tensor.is_sparse:
            tensor.untyped_storage().on_gpu = True
    return result


def _moved(tensor, to_gpu):
    return tensor if _on_gpu(tensor) == to_gpu else _placed(tensor.clone(), to_gpu)


def _to(tensor, *args, **kwargs):
    to_gpu, given = _on_gpu(tensor), [*args, *kwargs.values()]
    for target in given:
        if isinstance(target, torch.Tensor):
            to_gpu = _on_gpu(target)
        elif isinstance(target, str | torch.device):
            to_gpu = torch.device(target).type == "cuda"
    args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
    kwargs.pop("device", None)
    return _placed(_moved(tensor, to_gpu).to(*args, **kwargs), to_gpu)


class _Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__" and func.__self__ is torch.Tensor.device and _on_gpu(args[0]):
            return CUDA
        if name in ("to", "cpu", "type_as"):
            return _to(*args, *["cpu"] * (name == "cpu"), **kwargs)
        tensors = _tensors((args, kwargs))
        on_gpu = any(map(_on_gpu, tensors))
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become an array.")
        if name in MIXING:
            return _placed(func(*args, **kwargs), on_gpu and name == "grad")
        if name in INDEXING and _on_gpu(args[0]):
            tensors = _tensors(args[2:])
        if (device := kwargs.get("device")) is not None:
            on_gpu = torch.device(device).type == "cuda"
            kwargs["device"] = "cpu" if on_gpu else device
        elif on_gpu and any(tensor.ndim and not _on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"`{name}` was given tensors on the GPU and on the CPU.")
        return _placed(func(*args, **kwargs), on_gpu)
