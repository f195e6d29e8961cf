"""A GPU without the hardware: CPU tensors that say they are on `cuda:0` or `mps:0`.

It raises what torch would raise for a tensor on the wrong device, and notes the usual ways in
which the host comes to wait. It cannot see kernels, streams or NCCL.
"""

import os
import traceback
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import Mock, patch

import torch
import torch._dynamo  # Any optimiser imports it, and it must not keep the stand-ins below.
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

#: These give numbers to Python, or a tensor whose size depends on the values.
READS = {
    *("item", "tolist", "equal", "allclose", "__bool__", "__float__", "__int__", "__index__"),
    *("__format__", "__contains__", "nonzero", "argwhere", "unique", "masked_select", "bincount"),
    *("unique_consecutive", "__repr__", "arange"),
}
#: These take their second tensor from any device.
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "is_set_to"}
LOOKS_ONLY = {
    "size",
    "dim",
    "numel",
    "stride",
    "data_ptr",
    "is_floating_point",
    "__len__",
    "__hash__",
}
GROUP_TENSORS = torch._C._group_tensors_by_device_and_dtype


class PretendedDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        #: The call stack of each wait.
        self.waits = []
        # Views share their storage, and so their device.
        self._on_device = weakref.WeakSet()
        self._process = os.getpid()

    def holds(self, tensor):
        return storage_of(tensor) in self._on_device

    def wait(self):
        self.waits.append(traceback.extract_stack())

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(function, arguments)
        if name in LOOKS_ONLY:
            return function(*arguments, **keywords)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, arguments, keywords)
        if name in ("_parse_to", "device"):
            return function(*arguments, **keywords)
        return self._computed(function, name, arguments, keywords)

    def _attribute(self, function, arguments):
        tensor, value = arguments[0], function(*arguments)
        name = getattr(function.__self__, "__name__", "")
        if function.__name__ == "__set__" or not self.holds(tensor):
            return value
        pretended = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        # The backward pass runs out of sight, so its gradients are placed when they are read.
        return pretended[name] if name in pretended else self._placed(value)

    def _moved(self, name, arguments, keywords):
        tensor, is_copy = arguments[0], keywords.pop("copy", False)
        dtype, is_async, layout = None, False, None
        if name == "to":
            target, dtype, is_async, layout = torch._C._nn._parse_to(*arguments[1:], **keywords)
            if len(arguments) > 1 and isinstance(arguments[1], torch.Tensor):
                target = self.device if self.holds(arguments[1]) else target
        else:
            target = torch.device(name)
        was_on_device = self.holds(tensor)
        goes_to_device = was_on_device if target is None else self._is_own(target)
        if goes_to_device != was_on_device:
            is_copy = True
            if not is_async:
                self.wait()
        layout = layout or torch.preserve_format
        moved = tensor.to(dtype or tensor.dtype, copy=is_copy, memory_format=layout)
        return self._placed(moved) if goes_to_device else moved

    def pinned(self, tensor):
        if self.holds(tensor):
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return tensor.clone()

    def _computed(self, function, name, arguments, keywords):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf)]
        held = [tensor for tensor in tensors if self.holds(tensor)]
        if held:
            self._check_use(name, arguments, tensors)
        asked = keywords.get("device")
        if asked is None:
            result = function(*arguments, **keywords)
            stays_put = name in MAY_MIX and not self.holds(arguments[0])
            return self._placed(result) if held and not stays_put else result
        if name in ("as_tensor", "asarray") and tensors:
            return self._moved("to", (arguments[0], asked, keywords.get("dtype")), {})
        result = function(*arguments, **keywords | {"device": "cpu"})
        if not self._is_own(torch.device(asked)):
            return result
        if keywords.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.device.type}' device type for generator.")
        if name in ("tensor", "as_tensor", "asarray"):
            self.wait()
            result = result.clone()
        return self._placed(result)

    def _check_use(self, name, arguments, tensors):
        if os.getpid() != self._process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy.")
        # A single number may stay on the CPU, and so may the indices into a tensor on the device.
        is_in_place = name.endswith("_") and not name.endswith("__") and not self.holds(tensors[0])
        takes_numbers = name not in ("stack", "cat") and not is_in_place
        on_cpu = [tensor for tensor in tensors if not self.holds(tensor)]
        on_cpu = [tensor for tensor in on_cpu if tensor.ndim or not takes_numbers]
        is_indexing = name in ("__getitem__", "__setitem__")
        indices = tree_leaves(arguments[1]) if is_indexing else []
        # Assigning to a slice is a copy. Assigning by a tensor of indices is an operation.
        puts_values = name == "__setitem__" and any(map(torch.is_tensor, indices))
        may_mix = name in MAY_MIX or (is_indexing and self.holds(arguments[0]) and not puts_values)
        if on_cpu and not may_mix:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found {self.device} "
                "and cpu"
            )
        has_mask = any(getattr(index, "dtype", None) == torch.bool for index in indices)
        copies = on_cpu and (is_indexing or name == "copy_")
        finds_indices = name == "where" and len(arguments) == 1
        repeats_by_tensor = name == "repeat_interleave" and len(tensors) > 1
        if (
            name in (*READS, "new_tensor")
            or has_mask
            or copies
            or finds_indices
            or repeats_by_tensor
        ):
            self.wait()

    def _is_own(self, device):
        if device.type not in ("cpu", "meta", self.device.type) or device.index:
            raise RuntimeError(f"There is no {device} here.")
        return device.type == self.device.type

    def _placed(self, result):
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if os.getpid() != self._process:
                raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype.")
            self._on_device.add(storage_of(tensor))
        return result

    def grouped(self, tensor_lists, *arguments):
        """Optimisers group tensors by their device in C++, which sees the true one."""
        groups = GROUP_TENSORS(tensor_lists, *arguments)
        first = tensor_lists[0][0]
        device = self.device if self.holds(first) else first.device
        return {(device, dtype): group for (_, dtype), group in groups.items()}

    def waits_within(self, function, but_not_within=()):
        """The line of the project that caused each wait below a function of this name."""
        lines = []
        for stack in self.waits:
            names = {frame.name for frame in stack}
            if function in names and names.isdisjoint(but_not_within):
                ours = [frame for frame in stack if is_project_code(frame.filename)]
                lines.append(f"{Path(ours[-1].filename).name}: {ours[-1].line}")
        return lines


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_project_code(file):
    return file != __file__ and "site-packages" not in file and "contextlib" not in file


@contextmanager
def pretending(kind, capability=(9, 0), free_bytes=10**10):
    """Within the block, this is the only accelerator, so `trainer.device=auto` takes it."""
    device = PretendedDevice(kind)
    stream = Mock(synchronize=device.wait)
    stream.record_event.return_value = Mock(synchronize=device.wait)
    autocast = torch.autocast
    stand_ins = {
        "torch.cuda.is_available": lambda: kind == "cuda",
        "torch.cuda.device_count": lambda: int(kind == "cuda"),
        "torch.backends.mps.is_available": lambda: kind == "mps",
        "torch.mps.manual_seed": Mock(),
        "torch.cuda.synchronize": lambda _=None: device.wait(),
        "torch.cuda.set_device": Mock(),
        "torch.cuda.device": nullcontext,
        "torch.cuda.Stream": Mock,
        "torch.cuda.stream": nullcontext,
        "torch.cuda.current_stream": lambda _=None: stream,
        "torch.Tensor.record_stream": lambda tensor, stream: None,
        "torch.accelerator.current_accelerator": lambda **_: None,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.default_generators": [torch.Generator()],
        "torch.cuda.mem_get_info": lambda _: (free_bytes, 10**10),
        "torch.cuda.get_device_capability": lambda _: capability,
        "torch.cuda.get_device_name": lambda _: "Pretended GPU",
        "torch.cuda.get_arch_list": lambda: ["sm_80", "sm_90"],
        "torch.backends.cudnn.is_acceptable": lambda _: False,
        "torch._C._group_tensors_by_device_and_dtype": device.grouped,
        # Workers pin in their own threads, where no mode is active.
        "torch.Tensor.pin_memory": lambda tensor: device.pinned(tensor),
        # The CPU's autocast rounds as the device's would.
        "torch.autocast": lambda _, *arguments, **keywords: autocast("cpu", *arguments, **keywords),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        yield stack.enter_context(device)
