"""The graph's JSON as zlib streams, which start from a dictionary of the phrases that it uses."""

import json
import zlib
from contextlib import suppress
from typing import Any

from boldsam.engine.format.shapes import GraphError, require

# Part of the format: a file cannot be read if one byte of this changes.
PHRASES = (
    b'{"op":"threshold","direction":{"type":"bits","level":{"type":"int32","form":"int16"}}},'
    b'{"op":"sign","form":"protected","width":12},"form":"float32"}}},"task":"regression",'
    b'"columns":["rules":[{"words":{"steps":["fill":"gaps":false,"required":true},"limits":[['
    b'"rate":16000,"samples":"bands":"frame":"step":"hop":"window":"label":"group":"image_size":'
    b'{"input_shape":[3,32,32],"output_shape":[10],"classes":["0","1"],"preprocessing":{"mean":[0.'
    b'],"std":[0.]},"data":{"source":"data/","sha256":"","copies":"together","reader":3},'
    b'"nodes":[{"op":"take","name":"stem.0","inputs":[1],"settings":{"shape":[32,32,3],"offset":0,'
    b'"sizes":[1024,3],"strides":[1,1024]},"tensors":{}},{"op":"conv","name":"stem.0","inputs":[1],'
    b'"settings":{"stride":[2,2],"dilation":[1,1],"padding":[1,1,1,1],"groups":1},"tensors":{'
    b'"weight":{"type":"float32","shape":[32,3,3,3],"form":"int8"}}},{"op":"affine","name":"head",'
    b'"inputs":[1],"settings":{},"tensors":{"scale":{"type":"float32","shape":[10],"form":'
    b'"float16","exponent":-21},"bias":{"type":"float32","shape":[10],"form":"float16","exponent":'
    b'-16}}},{"op":"concat","axis":2},"shortcut.1","inputs":[1,5],{"op":"pool","name":"pool",'
    b'"inputs":[1],"settings":{"kind":"mean","rows":[[0,2],[2,4],[4,6],[6,8],[8,10],[10,12],[12,14]'
    b',[14,16]],"columns":[[0,2],[2,4],[4,6],[6,8]]},"tensors":{}},{"op":"affine","name":'
    b'"stage1.0.threshold","inputs":[1],"settings":{},"tensors":{"bias":{"type":"float32","shape":'
    b'[64],"form":"int8","exponent":-7}}},{"op":"levels","name":"stage2.0.conv","inputs":[1],'
    b'"settings":{},"tensors":{}},{"op":"conv","name":"stage2.0.conv","inputs":[1],"settings":{'
    b'"stride":[1,1],"dilation":[1,1],"padding":[0,0,0,0],"groups":1},"tensors":{"weight":{"type":'
    b'"bits","shape":[64,1,1,64],"form":"bits"}}},{"op":"affine","name":"stage2.1.norm","inputs":'
    b'[1],"settings":{},"tensors":{"scale":{"type":"float32","shape":[64],"form":"int8","exponent":'
    b'-11},"bias":{"type":"float32","shape":[64,3,3,1],"form":"int4"}}},{"op":"add","name":'
    b'"stage2.1","inputs":[1,3],"settings":{},"tensors":{}},{"op":"prelu","name":'
    b'"stage3.1.activation","inputs":[1],"settings":{},"tensors":{"slope":{"type":"float32",'
)


def compressed(interface: dict[str, Any], nodes: dict[str, Any]) -> bytes:
    """Compress two dicts into one JSON object, separately, so a budget can add their sizes."""
    first, second = (
        json.dumps(part, separators=(",", ":"), allow_nan=False).encode()
        for part in (interface, nodes)
    )
    return _deflated(first[:-1] + b",") + _deflated(second[1:])


def _deflated(text: bytes) -> bytes:
    packer = zlib.compressobj(9, zdict=PHRASES)
    return packer.compress(text) + packer.flush()


def inflated(content: bytes, most: int) -> bytes:
    """Return the text of one or two zlib streams that lie end to end, if it is under `most`."""
    text = b""
    with suppress(zlib.error):
        for _ in range(2):
            unpacker = zlib.decompressobj(zdict=PHRASES)
            text += unpacker.decompress(content, most - len(text))
            require(
                len(text) < most, f"its graph expands past {most:,} bytes, the limit for its size"
            )
            if unpacker.eof and not (content := unpacker.unused_data):
                return text
            if not unpacker.eof:
                break
    raise GraphError("its graph does not decompress")
