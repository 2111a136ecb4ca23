"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.engine._c.check import compared
from boldsam.engine._c.files import packed_in
from boldsam.engine._c.toolchains import require_tools
from boldsam.engine._describe import describe, describe_graph, multiply_adds, on_a_device
from boldsam.engine._export import (
    FORMATS,
    ONNX_FORMATS,
    export_file,
    format_of,
    write,
    write_graph,
)
from boldsam.engine._faults import faulty_outputs, stored_bits
from boldsam.engine._file import compressed, encode, is_meant_as_packed, read
from boldsam.engine._graph import Graph, Node, Shape, as_three, is_binary, sign_values
from boldsam.engine._model import facts_of
from boldsam.engine._narrow import (
    INNER_BITS,
    WEIGHT_BITS,
    as_whole,
    channel_bits,
    narrowed,
    sign_divisors,
)
from boldsam.engine._shapes import (
    MAX_DRAWS,
    GraphError,
    check_draws,
    check_labels,
    require,
    result_shape,
)
from boldsam.engine._simplify import simplified
from boldsam.engine._storage import as_fixed_point, as_float16, form_of
