"""Stands in for `torch.cuda` on the CPU, so that programs with graphs run unchanged.

A storage is marked as the GPU's or the host's. A capture keeps the GPU's operations with their
tensors and undoes their writes, and a replay runs them again. Streams do nothing.
"""

import contextlib
import threading

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphwarden._torch.recorder import never_compiled

_on_gpu = {}
_pinned = set()
_thread = threading.local()
_capturing = []


def _key(tensor):
    return torch._C._storage_address(tensor) if torch._C._has_storage(tensor) else 0


def _is_on_gpu(tensor):
    return _on_gpu.get(_key(tensor), False)


def _tensors(tree):
    return [it for it in tree_leaves(tree) if isinstance(it, torch.Tensor)]


@contextlib.contextmanager
def _making_on(gpu):
    before, _thread.gpu = getattr(_thread, "gpu", None), gpu
    try:
        yield
    finally:
        _thread.gpu = before


def _names_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


def _move(tensor, gpu, dtype=None):
    with _making_on(gpu):
        return tensor.to(dtype or tensor.dtype, copy=_is_on_gpu(tensor) != gpu)


def _pin(tensor):
    _pinned.add(_key(tensor))
    return tensor


class _Devices(TorchFunctionMode):
    """Takes `cuda` out of a call. A tensor's `device` stays the CPU, which means the GPU here."""

    @never_compiled
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch.Tensor.cuda, torch.Tensor.cpu):
            return _move(args[0], func is torch.Tensor.cuda)
        if func is torch.Tensor.to and any(map(_names_gpu, (*args[1:], kwargs.get("device")))):
            return _move(args[0], True, kwargs.get("dtype"))
        if func is torch.Tensor.pin_memory:
            return _pin(args[0].clone())
        if kwargs.pop("pin_memory", False):
            return _pin(func(*args, **kwargs))
        if _names_gpu(kwargs.get("device")) or isinstance(kwargs.get("device"), torch.device):
            with _making_on(True):
                return func(*args, **{**kwargs, "device": "cpu"})
        return func(*args, **kwargs)


class _Gpu(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls):
        return True

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    @never_compiled
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        gpu = getattr(_thread, "gpu", None)
        # Its argument is new, and the key may be that of a storage which has been freed.
        if gpu is None and func is torch.ops.aten.lift_fresh.default:
            gpu = _on_gpu[_key(args[0])] = False
        elif gpu is None:
            in_backward = torch._C._current_graph_task_id() >= 0
            gpu = any(map(_is_on_gpu, inputs)) or (in_backward and not inputs)
        graph = _capturing[-1] if _capturing and (gpu or any(map(_is_on_gpu, inputs))) else None
        if graph:
            graph.before(func, args, kwargs)
        result = func(*args, **kwargs)
        old = set() if func is torch.ops.aten.lift_fresh.default else set(map(_key, inputs))
        for tensor in _tensors(result):
            if _key(tensor) not in old:
                _on_gpu[_key(tensor)] = gpu
                _pinned.discard(_key(tensor))
        if graph and not func.is_view:
            graph.after(func, args, kwargs, result)
        return result


# PyTorch frees a mode that only its stack holds while it pops it.
_GPU = _Gpu()


def _alias(tensor):
    """The same memory, with no hold on the Python object. A host scalar is fixed, as on a GPU."""
    is_read_later = _is_on_gpu(tensor) or _key(tensor) in _pinned
    return tensor.detach() if is_read_later else tensor.clone()


class _GraphBase:
    def __new__(cls, keep_graph=False):
        return object.__new__(cls)

    def __init__(self, keep_graph=False):
        self.nodes, self.undo = [], []

    def before(self, func, args, kwargs):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if func._schema.is_mutable or "batch_norm" in func.name():
            self.undo += [(it.detach(), it.clone()) for it in _tensors((args, kwargs))]

    def after(self, func, args, kwargs, result):
        self.nodes.append((func, *tree_map_only(torch.Tensor, _alias, (args, kwargs, result))))

    def capture_begin(self, pool=None, **options):
        self.nodes, self.random = [], torch.get_rng_state()
        _capturing.append(self)

    def capture_end(self):
        _capturing.remove(self)
        with torch._C._DisableTorchDispatch():
            for tensor, before in reversed(self.undo):
                if not tensor.equal(before):
                    tensor.data.copy_(before)
        self.undo = []
        torch.set_rng_state(self.random)

    def replay(self):
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for func, args, kwargs, kept in self.nodes:
                # `data` has a version counter of its own, and a replay advances none.
                args, kwargs = tree_map_only(torch.Tensor, lambda it: it.data, (args, kwargs))
                fresh = func(*args, **kwargs)
                for old, new in zip(_tensors(kept), _tensors(fresh), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)

    def reset(self):
        self.nodes = []

    def raw_cuda_graph(self):
        return id(self)

    def pool(self):
        return 0, id(self)


class CUDAGraph(_GraphBase):
    pass


class Stream:
    cuda_stream, device, device_index = 0, "cuda", 0

    def __init__(self, *args, **kwargs):
        pass

    def _nothing(self, *args):
        pass

    wait_stream = wait_event = synchronize = record = wait = _nothing


class MemPool:
    id = 0, 2

    def snapshot(self):
        return []


class _Generator:
    """The CPU's generator serves for the GPU too, and a capture puts its state back."""

    def _nothing(self, *args):
        pass

    graphsafe_get_state = graphsafe_set_state = clone_state = _nothing


def install():
    def nothing(*args, **kwargs):
        return None

    cuda, stream = torch.cuda, Stream()
    cuda.CUDAGraph = cuda.graphs.CUDAGraph = CUDAGraph
    cuda.Stream = cuda.ExternalStream = cuda.Event = Stream
    cuda.MemPool, cuda.default_generators = MemPool, (_Generator(),)
    cuda.current_device = lambda: 0
    cuda.current_stream = cuda.default_stream = lambda device=None: stream
    cuda.stream = cuda.device = lambda _: contextlib.nullcontext()
    cuda.synchronize = cuda.empty_cache = cuda._sleep = torch._C._host_emptyCache = nothing
    cuda.graph_pool_handle = cuda.graphs.graph_pool_handle = lambda: (0, 1)
    cuda.graphs._cuda_isCurrentStreamCapturing = lambda: bool(_capturing)
    torch.Tensor.is_cuda = property(_is_on_gpu)
    torch.Tensor.is_pinned = lambda tensor: _key(tensor) in _pinned
    torch.Tensor.record_stream = nothing
    for optimizer in ("adam", "adamax", "nadam", "radam", "rmsprop"):
        module = __import__(f"torch.optim.{optimizer}", fromlist=["_"])
        module._get_capturable_supported_devices = lambda **_: ["cpu"]
    _Devices().__enter__()
    torch._C._push_on_torch_dispatch_stack(_GPU)
