"""The `com.microsoft` operators, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import relay_ops as relay
from tests.frontend.onnx import beside
from tests.frontend.onnx.beside import constant, faults, model_of, weight
from tests.frontend.onnx.models import compiled, imported, onnx_runtime, random_data
from tests.support import assert_matches

# The batch, the new tokens, and the earlier ones.
SIZES = [(2, 5, 0), (3, 1, 4), (1, 3, 6)]


def case(op_type, *operands, **attrs):
    return beside.case(f"com.microsoft.{op_type}", *operands, **attrs)


def attentions(rng, batch, length, past):
    def floats(*shape):
        return random_data(rng, shape)

    total, x, projection = past + length, floats(batch, length, 8), (weight(8, 24), weight(24))
    ends = rng.integers(1, total + 1, batch, "int32")
    flags = (np.arange(total) < ends[:, None]).astype("int32")
    cache, bias = floats(2, batch, 2, past, 4), floats(1, 2, length, total)
    yield case("Attention", x, *projection, flags, cache, outputs=2, num_heads=2, unidirectional=1)
    yield case("Attention", x, *projection, np.minimum(ends, length), num_heads=2, scale=0.3)
    spans = np.concatenate([np.full(batch, length), np.minimum(ends, length) - 1]).astype("int32")
    yield case("Attention", x, weight(8, 20), weight(20), spans, num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    stored = random_data(rng, x.shape, "uint8"), weight(8, 24, low=-60, high=60, dtype="int8"), weight(24)
    scales = constant(0.01, "float32"), weight(24, low=0.01, high=0.02)
    yield case("QAttention", *stored, *scales, flags, constant(120, "uint8"), None, cache, outputs=2, num_heads=2)
    new = x, floats(batch, length, 8), floats(batch, length, 8)
    yield case("MultiHeadAttention", *new, weight(24), flags, bias, *cache, outputs=3, num_heads=2, unidirectional=1)
    yield case("MultiHeadAttention", x, *floats(2, batch, 2, total, 4), num_heads=2)
    tables, places = (weight(16, 2), weight(16, 2, low=0)), rng.integers(0, 16, (batch, length))
    yield case("RotaryEmbedding", x, np.array([past]), *tables)
    yield case(
        "RotaryEmbedding",
        floats(batch, 2, length, 6),
        places,
        *tables,
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    )


def grouped_attentions(rng, batch, length, past):
    def floats(*shape):
        return random_data(rng, shape)

    total, heads = past + length, {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    new = floats(batch, length, 64), floats(batch, length, 32), floats(batch, length, 32)
    lengths = np.full(batch, total - 1, "int32"), np.array(total, "int32")
    # Sequences that are shorter than the cache, which is longer than it need be.
    ragged = lengths[0] - np.arange(batch, dtype="int32") * (length == 1), lengths[1]
    cache, tables = floats(2, batch, 2, past, 16), (weight(16, 8), weight(16, 8, low=0))
    yield case("GroupQueryAttention", *new, *cache, *ragged, *tables, **heads, do_rotary=1, local_window_size=3)
    packed = np.concatenate(new, -1), None, None, *floats(2, batch, 2, total + 2, 16), *lengths
    extras = None, None, None, floats(batch, 1, length, total), weight(4)
    yield case("GroupQueryAttention", *packed, *extras, **heads, softcap=2.0, scale=0.5)


def layers(rng, batch, length, _):
    x, skip, vectors = *random_data(rng, (2, batch, length, 8)), [weight(8, low=low) for low in (-1, 0, -2)]
    yield case("SkipLayerNormalization", x, skip, *vectors)
    yield case("SkipLayerNormalization", x.astype("float16"), skip[0].astype("float16"), weight(8, dtype="float16"))
    yield case("SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], epsilon=0.1)
    yield beside.case("SimplifiedLayerNormalization", x, vectors[0])
    ids, segments = (rng.integers(0, count, (batch, length), "int32") for count in (9, 2))
    mask = np.sort(segments)[:, ::-1].copy()
    yield case(
        "EmbedLayerNormalization",
        ids,
        segments,
        weight(9, 8),
        weight(7, 8),
        weight(2, 8),
        *vectors[:2],
        mask,
        outputs=3,
    )
    yield case(
        "EmbedLayerNormalization", ids, None, weight(9, 8), weight(7, 8), None, *vectors[:2], None, segments, outputs=2
    )
    tables = [weight(*shape, low=0, high=255, dtype="uint8") for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
    parameters = [
        *(constant(0.01 * n, "float32") for n in range(1, 6)),
        *(constant(100 + n, "uint8") for n in range(5)),
    ]
    yield case("QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs=2)
    yield case("BiasGelu", x, vectors[0])
    yield case("FastGelu", x, vectors[0])
    yield case("FusedMatMul", x, skip, transB=1, alpha=0.5)
    yield case("TransposeMatMul", x, skip, transB=1, alpha=0.5)
    yield case("FusedMatMul", x, skip, transA=1, transBatchA=1, transBatchB=1)
    yield case("FusedGemm", x[0], weight(8, 8), vectors[0], activation="LeakyRelu", activation_alpha=0.3)


def quantized_layers(rng, batch, length, _):
    x, scales = random_data(rng, (batch, length, 40)), weight(6, low=0.01, high=0.02)
    signed, zeros = weight(40, 6, low=-60, high=60, dtype="int8"), weight(6, low=-3, high=3, dtype="int8")
    yield case("DynamicQuantizeMatMul", x, signed, scales, zeros, weight(6))
    stored, single = random_data(rng, x.shape, "uint8"), (constant(0.01, "float32"), constant(3, "uint8"))
    yield case("MatMulIntegerToFloat", stored, signed, single[0], scales, single[1])
    yield case(
        "QLinearWhere", x > 0, stored, *single, stored[..., :1].copy(), *single, constant(0.03, "float32"), single[1]
    )

    def packed(*shape):
        return weight(*shape, low=0, high=256, dtype="uint8")

    sizes = {"K": 40, "N": 6, "block_size": 16}
    yield case("MatMulNBits", x, packed(6, 3, 8), weight(6, 3), packed(6, 2), None, weight(6), **sizes)
    yield case("MatMulNBits", x, packed(6, 3, 8), weight(6, 3), weight(6, 3, high=9), **sizes)
    yield case("MatMulNBits", x, packed(6, 3, 16), weight(6, 3), bits=8, **sizes)
    yield case("MatMulNBits", x, packed(6, 3, 4), weight(6, 3), bits=2, **sizes)
    whole, sizes = x[..., :32].copy(), sizes | {"K": 32}
    yield case("MatMulNBits", whole, packed(6, 2, 8), weight(12), packed(6, 1), None, weight(6), **sizes)
    yield case("MatMulNBits", whole, packed(6, 2, 16), weight(6, 2), bits=8, **sizes)
    ids = rng.integers(-9, 9, (batch, length))
    yield case("GatherBlockQuantized", packed(9, 24), ids, weight(9, 3), packed(9, 2), block_size=16)
    yield case("GatherBlockQuantized", packed(9, 32), ids, weight(9, 2), block_size=16, bits=8)
    nibbles = weight(9, 32, low=-8, high=8, dtype=onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    yield case("GatherBlockQuantized", nibbles, ids, weight(9, 2), block_size=16)


@pytest.mark.parametrize("cases", [attentions, grouped_attentions, layers, quantized_layers])
def test_beside_onnx_runtime(cases):
    assert not faults(cases, SIZES)


def diffusion_layers(rng, batch, length, _):
    image, vectors = random_data(rng, (batch, length, 3, 4)), (weight(4), weight(4, low=0))
    yield case("GroupNorm", image, *vectors, groups=2, activation=1)
    yield case("SkipGroupNorm", image, *vectors, image[:, 0, 0].copy(), vectors[0], groups=2, activation=0, outputs=2)
    yield case("BiasSplitGelu", image[0], vectors[0])
    yield case("BiasAdd", image[0], vectors[0], -image[0] / 2)
    yield case("NhwcConv", image, weight(5, 1, 2, 4))


def in_pytorch(item):
    x, *others = (torch.from_numpy(x.data if isinstance(x, beside.Weight) else x) for x in item.operands)

    def normalized(data):
        return functional.group_norm(data.movedim(3, 1), 2, *others[:2]).movedim(1, 3)

    match item.op_type.removeprefix("com.microsoft."):
        case "GroupNorm":
            results = [functional.silu(normalized(x))]
        case "SkipGroupNorm":
            results = [normalized(total := x + others[2][:, None, None] + others[3]), total]
        case "BiasSplitGelu":
            values, gates = (x + others[0]).chunk(2, -1)
            results = [values * functional.gelu(gates)]
        case "BiasAdd":
            results = [x + sum(others)]
        case _:
            results = [functional.conv2d(x.movedim(3, 1), others[0].movedim(3, 1)).movedim(1, 3)]
    return [result.numpy() for result in results]


def test_layers_that_onnx_runtime_runs_only_on_gpus():
    assert not faults(diffusion_layers, SIZES, in_pytorch)


def test_a_length_past_the_cache_is_refused():
    item = next(grouped_attentions(np.random.default_rng(0), 1, 1, 4))
    model = model_of(item)
    inputs = item.inputs | {"x5": np.int32([5])}
    with pytest.raises(Exception, match="seqlens_k"):
        onnx_runtime(model)(inputs)
    with pytest.raises(relay.Error, match="an item of seqlens_k is 5; it must be from 0 to 4"):
        compiled(model).run(inputs)


def test_weights_of_four_bits_are_only_dequantised():
    nibbles = weight(2, 8, low=0, high=16, dtype=onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4))
    scales = random_data(np.random.default_rng(0), (2, 2))
    model = model_of(beside.case("DequantizeLinear", nibbles, scales, block_size=4))
    assert_matches(compiled(model)(scales), onnx_runtime(model)({"x1": scales}))
    with pytest.raises(relay.Error, match="'x2' has element type int4 or uint4"):
        imported(
            model_of(beside.case("QuantizeLinear", scales, constant(1, "float32"), constant(0, nibbles.data.dtype)))
        )
