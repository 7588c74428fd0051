"""PyTorch's private names. One that a release drops must break only what calls it."""

import importlib
from typing import Any, NoReturn

import torch


def _find(path: str, substitute: Any = None) -> Any:
    """A substitute does the same, more slowly. Without one, a call says what is missing."""

    def refuse(*_arguments: object) -> NoReturn:
        raise NotImplementedError(f"this needs {path}, which PyTorch {torch.__version__} lacks")

    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return substitute or refuse


# PyTorch's name for the device of a vendor's plug-in.
private_device_name = _find("torch._C._get_privateuse1_backend_name", lambda: "privateuseone")

# Every lookup.
are_transforms_active = _find("torch._C._are_functorch_transforms_active")
is_in_dispatch_mode = _find("torch.utils._python_dispatch.is_in_torch_dispatch_mode")
is_tracing = _find("torch._C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]

# Training EmbeddingTables.
current_backward = _find("torch._C._current_graph_task_id")  # -1 outside one.
backward_retains_graph = _find("torch._C._autograd._get_current_graph_task_keep_graph")
is_whole_backward = _find("torch.autograd._is_checkpoint_valid")  # It was given no `inputs`.
is_forward_grad_enabled = _find("torch._C._is_fwd_grad_enabled")

# Compiling. The public `disable` imports the compiler at once, and a plain int is a constant.
uncompiled = _find("torch._compile._disable_dynamo", torch.compiler.disable)
graph_input = _find("torch.fx.experimental.sym_node.DynamicInt", int)
below_autograd = _find("torch._C._after_autograd_keyset")
functional_mode = _find("torch._subclasses.functional_tensor.FunctionalTensorMode")

# The releases that have this flag make the public function true under torch.compile as well.
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")


def is_exporting() -> bool:
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


def traced_base(view: torch.Tensor) -> Any:
    """The tensor of the graph being compiled that this is a view of, or None."""
    return _find("torch._higher_order_ops.auto_functionalize.get_base")(view)


def traced_storage(tensor: Any) -> object:
    """Equal for tensors of the graph being compiled that share a storage."""
    return _find("torch._from_functional_tensor")(tensor.elem).untyped_storage()._cdata


def teach_inductor_offsets() -> None:
    """Unless it already can, lets Inductor read a storage offset as the trace recorded it."""
    from torch._inductor.lowering import lowerings
    from torch._inductor.virtualized import V

    def recorded_offset(_view: object) -> Any:
        offset = V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    query = torch.ops.aten.sym_storage_offset.default
    # A graph that met the query earlier has left a fallback, which is what gives 0.
    if query not in lowerings or getattr(lowerings[query], "_is_fallback_handler", False):
        lowerings[query] = recorded_offset
