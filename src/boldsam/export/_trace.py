"""Capture a model with `torch.export`, and lower what was captured to the engine's nodes."""

import io
import logging
import operator
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from boldsam._core.user_code import reported_as
from boldsam.engine.format.graph import Graph, as_three
from boldsam.engine.format.shapes import GraphError, require
from boldsam.engine.plan.simplify import simplified
from boldsam.errors import InputError
from boldsam.export._builder import EXAMPLES, Builder, Traced
from boldsam.export._movement import MOVEMENT, VIEWS, view
from boldsam.export._pointwise import COMPARISONS, POINTWISE
from boldsam.export._products import PRODUCTS
from boldsam.export._reductions import REDUCTIONS
from boldsam.nn import boolean_weights
from boldsam.nn.conversion import copy_of
from boldsam.nn.outputs import full_precision
from boldsam.nn.weights import require_bits

_LOWERINGS = POINTWISE | PRODUCTS | REDUCTIONS | MOVEMENT
# These read their first argument's shape alone.
_SHAPED_LIKE = ("full_like", "ones_like", "zeros_like", "new_full", "new_ones", "new_zeros")


class Example(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, Tensor)]


def on_copies(model: nn.Module, arguments: Any, options: Any) -> Any:
    """A pre-hook that gives the model copies of its inputs, since tracing fails if they change."""
    return tree_map_only(Tensor, Tensor.clone, (arguments, options))


def frozen_copy(model: nn.Module, example: Example) -> tuple[nn.Module, Any]:
    """Return a frozen copy of the model, in eval mode, float32 and on the CPU, and its outputs."""
    require_bits(boolean_weights(model))
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    model = copy_of(model).to("cpu", torch.float32).eval().requires_grad_(False)
    model.register_forward_pre_hook(on_copies, prepend=True, with_kwargs=True)
    shapes = " and ".join(str(list(x.shape)) for x in example.tensors())
    with failing_clearly(f"the model cannot take an input of shape {shapes}"):
        return model, model(*example.arguments, **example.options)


@torch.no_grad()
def _require_any_batch_size(model: nn.Module, shape: tuple[int, ...]) -> None:
    """Raise if the model's result for an example depends on the size of its batch.

    A trace takes that size for a constant. The test runs in float64, where rounding tips no sign.
    """
    x = torch.randn(2 * EXAMPLES, *shape, dtype=torch.float64, generator=torch.Generator())
    model, outputs = copy_of(model).double(), []
    for size in (EXAMPLES, 1, len(x)):
        with suppress(RuntimeError, ValueError, IndexError):  # It need not take each of these.
            outputs.append(torch.cat([model(part).flatten() for part in x.split(size)]))
    for other in outputs[1:]:
        same = other.shape == outputs[0].shape and torch.allclose(
            other, outputs[0], 1e-3, 1e-5, True
        )
        require(same, "its result for an example depends on the batch size")


@contextmanager
def failing_clearly(problem: str) -> Iterator[None]:
    """Run a block of tracing or user code silently, and turn any failure into a one-line error.

    The `InputError` begins with `problem`. Gradients and autocast are off inside the block.
    """
    with torch.no_grad(), torch.autocast("cpu", enabled=False), ExitStack() as stack:
        stack.enter_context(full_precision())  # The tracer does not put these switches back.
        # Torch and onnxscript log tracebacks, print graphs and warn of their own code.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(redirect_stderr(io.StringIO()))
        with warnings.catch_warnings(action="ignore"), reported_as(problem, root_cause=True):
            yield


def capture(model: nn.Module, example: Example, any_batch: bool = False) -> Any:
    """Trace the model on the example with `torch.export`, and return the exported program.

    With `any_batch`, the first input's batch size is free, as is that of any input which shares it.
    """
    sizes = torch.export.ShapesCollection()
    for at, x in enumerate(example.tensors() if any_batch else ()):
        if x.shape[:1] == example.tensors()[0].shape[:1]:
            sizes[x] = {0: torch.export.Dim.AUTO if at else torch.export.Dim.DYNAMIC}
    with failing_clearly("torch.export cannot trace the model"):
        shapes: Any = sizes if any_batch else None
        return torch.export.export(model, *example, dynamic_shapes=shapes, strict=False)


def _name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


class _Lowering(fx.Interpreter):
    """An interpreter that turns a traced graph's operations into the engine's nodes.

    Whatever does not depend on the input is simply computed.
    """

    def __init__(self, module: fx.GraphModule, builder: Builder) -> None:
        super().__init__(module)
        self.extra_traceback, self._builder = False, builder

    def run_node(self, n: fx.Node) -> Any:
        if n.op != "call_function":
            return None if n.op == "call_module" else super().run_node(n)
        name = _name_of(n)
        path, kind = [("", ""), *n.meta.get("nn_module_stack", {}).values()][-1]
        self._builder.name = path
        try:
            return None if name.startswith("_assert") else self._lower(n)
        except GraphError as error:
            place = f"{path} ({kind.rpartition('.')[2]})" if path else "the model's own forward"
            raise InputError(
                f"the engine cannot run {name} in {place}: {error}. Replace it, or export to ONNX"
            ) from error

    def _lower(self, node: fx.Node) -> Any:
        arguments, options = self.fetch_args_kwargs_from_env(node)
        operation: Any = node.target
        if operation is operator.getitem:
            require(arguments[0][arguments[1]] is not None, "only the first result is supported")
            return operation(*arguments)
        first = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
        return lower_operation(operation, arguments, options, node.meta.get("val"), first)


def lower_operation(operation: Any, arguments: Any, options: Any, result: Any, first: Any) -> Any:
    """Lower one ATen call. `result` and `first` are like torch's result and its first input."""
    name = operation.__name__.partition(".")[0]
    traced = [isinstance(leaf, Traced) for leaf in tree_leaves((arguments, options))]
    if name in _SHAPED_LIKE and any(traced):
        return operation(torch.zeros(arguments[0].shape), *arguments[1:], **options)
    is_random = torch.Tag.nondeterministic_seeded in getattr(operation, "tags", ())
    require(name in _LOWERINGS or not is_random, "it is random in eval mode")
    if not any(traced):
        return operation(*arguments, **options)
    require(name in _LOWERINGS or "batch_norm_legit" not in name, "it uses batch statistics")
    require(name in _LOWERINGS or name in VIEWS, "it is not supported")
    dtype = (result if isinstance(result, Tensor) else result[0]).dtype
    if name == "to" and dtype == first.dtype:
        return arguments[0]
    keeps_truth = dtype == torch.bool and (name in COMPARISONS or name in VIEWS)
    require(dtype in (torch.float32, torch.float64) or keeps_truth, f"it gives {dtype}")
    if name in VIEWS:
        require(sum(traced) == 1 and traced[0], "its positions depend on the input")
        return view(operation, *arguments, **options)
    omitted = (a for a in operation._schema.arguments[len(arguments) :] if not a.kwarg_only)
    defaults = [options.get(a.name, a.default_value) for a in omitted]
    named = {a.name for a in operation._schema.arguments if a.kwarg_only} & options.keys()
    return _LOWERINGS[name](*arguments, *defaults, **{key: options[key] for key in named})


def output_value(output: Any) -> int:
    """Return the graph's value that holds a model's output, in the output's own order."""
    if not isinstance(output, Traced):
        raise InputError("the model's output does not depend on its input")
    if output.shape[:1] != (EXAMPLES,):
        raise InputError("the first dimension of the model's output must be the batch")
    positions = output.per_example(output.index.reshape(EXAMPLES, 1, 1, -1))
    as_it_lies = output.builder.is_all_of(output.value, positions)
    return output.value if as_it_lies else output.builder.taken(output.value, positions)


def traced_graph(model: nn.Module, shape: tuple[int, ...]) -> Graph:
    """Trace a frozen model on inputs of this shape, and return its graph."""
    example = torch.zeros(EXAMPLES, *shape)
    captured = capture(model, Example((example,), {}))
    names = {_name_of(node) for node in captured.graph.nodes if node.op == "call_function"}
    with failing_clearly("torch.export cannot trace the model"):
        if names - {*_LOWERINGS, *VIEWS, "getitem", "_assert_tensor_metadata"}:
            # Slower than the trace itself. It rewrites what may work in place, or return a view.
            captured = captured.run_decompositions({})
        module = captured.module()
    for node in module.graph.nodes:
        if _name_of(node) == "copy_" and node.args[0].op == "get_attr":
            raise InputError(f"the model changes {node.args[0].target} in eval mode: it must not")
    module.graph.eliminate_dead_code(lambda node: not node.op.startswith("call"))
    builder = Builder(shape)
    with torch.no_grad():
        x = builder.traced(0, *shape)
        (output,) = _Lowering(module, builder).run(x, enable_io_processing=False)
    value = output_value(output)
    _require_any_batch_size(model, shape)
    return Graph(shape, simplified(builder.nodes, value, as_three(shape)), output.shape[1:])
