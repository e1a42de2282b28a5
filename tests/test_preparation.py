"""Preparation within a model, against NumPy and Pillow."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import relay_ops as relay
from relay_ops.ir.labels import labelled, metadata_of, output_names_of
from relay_ops.plan.steps import make_plan
from relay_ops.preparation.arrays import Arrays
from relay_ops.preparation.intake import Intake
from relay_ops.preparation.options import Options
from relay_ops.transform.pipeline import optimized

RGBA = np.random.default_rng(0).integers(0, 256, (13, 18, 4), "uint8")
RGB = np.ascontiguousarray(RGBA[..., :3])


def program(signature, body="%x"):
    return relay.parse(f"def @main({signature}) {{ {body} }}")


def prepared(signature, body="%x", **options):
    return relay.compile(relay.with_pixels(program(signature, body), **options), specialize=False)


def resized(pixels, height, width, method):
    planes = (Image.fromarray(plane).resize((width, height), method) for plane in np.moveaxis(pixels, 2, 0))
    return np.dstack([np.asarray(plane) for plane in planes]).astype(int)


def test_values_are_rounded_once_and_pixels_come_back():
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    model = prepared("%x: Tensor[(?, 3, ?, ?), float32]", "(%x, (%x,))", mean=mean, std=std, bgr=True, results=[1])
    assert model.inputs == {"x": relay.TensorType((relay.Any(), relay.Any(), 3), "uint8")}
    values, [pixels] = model(RGB)
    expected = ((RGB[..., ::-1] / 255 - mean) / std).transpose(2, 0, 1)[None]
    assert_array_equal(values, expected.astype("float32"), strict=True)
    assert_array_equal(pixels, RGB, strict=True)


def test_results_are_rounded_and_clamped_and_nan_is_black():
    model = prepared("%x: Tensor[(?, ?), float32], %y: Tensor[(6), float32]", "%x + %y", scale=1, results=[0])
    found = model(np.zeros((1, 6, 1), "uint8"), [-3, 0.5, 1.5, 300, np.inf, np.nan])
    assert found.ravel().tolist() == [0, 0, 2, 255, 255, 0]


def test_padding_is_cropped_from_results_that_grow_or_shrink():
    body = """let %small = nn.max_pool2d(%x, pool_size=[4, 4], strides=[4, 4]);
        (nn.upsampling(%x, scale_h=3, scale_w=3), nn.avg_pool2d(%x, pool_size=[4, 4], strides=[4, 4]),
         reshape(%small, newshape=[1, -1, 3]))"""
    model = prepared("%x: Tensor[(1, 3, ?, ?), float32]", body, pad_to=8, scale=1, results=[0])
    for height, width in [(13, 18), (8, 16), (1, 1)]:
        photo = RGB[:height, :width]
        large, small, listed = model(photo)
        assert_array_equal(large, photo.repeat(3, 0).repeat(3, 1))
        padded = np.pad(photo, [(0, -height % 8), (0, -width % 8), (0, 0)], "edge")
        means = padded.reshape(len(padded) // 4, 4, -1, 4, 3).mean((1, 3))
        assert_array_equal(small[0].transpose(1, 2, 0), means[: -(-height // 4), : -(-width // 4)])
        assert listed.shape == (1, means.size // 3, 3)


def test_colour_and_alpha_go_round_a_model_of_luma():
    body = 'nn.upsampling(%x, scale_h=2, scale_w=2, layout="NHWC")'
    model = prepared("%x: Tensor[(1, ?, ?, 1), float32]", body, keep_color=True, channels=4, pad_to=4)
    found, large = model(RGBA), resized(RGBA, 26, 36, Image.Resampling.BICUBIC)
    luma = np.asarray(Image.fromarray(RGB).convert("L")).repeat(2, 0).repeat(2, 1).astype(int)
    change = luma - np.asarray(Image.fromarray(large[..., :3].astype("uint8")).convert("L"))
    # Pillow's weights have more places, so each of its two passes may round the other way.
    assert_allclose(found[..., :3], np.clip(large[..., :3] + change[..., None], 0, 255), atol=2)
    assert_allclose(found[..., 3], large[..., 3], atol=2)
    assert np.mean(found[..., 3] == large[..., 3]) > 0.95


def test_photos_of_sixteen_bits_are_fitted_and_labelled():
    model = prepared("%x: Tensor[(1, 3, 5, ?), float32]", "(%x, %x)", fit=True, labels=True, bits=16, results=[1])
    values, labels = model(RGB.astype("uint16") * 257)
    expected = resized(RGB.astype("float32") * 257, 5, 7, Image.Resampling.BILINEAR) / 65535
    assert_allclose(values[0].transpose(1, 2, 0), expected, atol=2 / 65535)  # `resized` truncates.
    assert_array_equal(labels[..., 0], values[0].argmax(0).astype("uint8"), strict=True)


def test_a_photo_that_is_fitted_may_be_larger_than_the_memory_limit(monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", "2000000")
    model = prepared("%x: Tensor[(1, 8, 8, 3), uint8]", fit=True)
    assert_array_equal(model(np.full((1000, 1000, 3), 77, "uint8")), np.full((8, 8, 3), 77))


def test_a_free_side_is_rounded_as_python_rounds():
    intake = Intake.of(relay.TensorType((relay.Any(), 6), "uint8"), [], Options(fit=True))
    for height in range(1, 30):
        for width in range(1, 30):
            assert intake.fitted_size(Arrays(), height, width) == (max(1, round(height * 6 / width)), 6)


def test_only_pictures_become_pixels_and_names_are_kept():
    body = "(mean(%x, axis=[2, 3]), max(%x, axis=[1]), concatenate((%x, %x), axis=1), reshape(%x, newshape=[1, -1, 3]))"
    module = program("%x: Tensor[(1, 3, ?, ?), float32], %ids: Tensor[(1, ?), int64]", body)
    module["main"] = labelled(module["main"], ["scores", "mask", "features", "boxes"], {"by": "us"})

    def dtypes(**options):
        return [field.dtype for field in relay.with_pixels(module, **options)["main"].ret_type.fields]

    assert dtypes() == dtypes(results=["mask"]) == ["float32", "uint8", "float32", "float32"]
    assert dtypes(labels=True, results=["features"])[2] == "uint8"
    main = relay.with_pixels(module, mean=[0, 0.5, 1], bgr=True)["main"]
    assert output_names_of(main) == ["scores", "mask", "features", "boxes"]
    assert metadata_of(main) == {"by": "us", "relay_ops.with_pixels": "mean=0.0,0.5,1.0 bgr=True results=1"}


def test_weights_that_are_still_inputs_are_not_taken_for_photos():
    module = program("%x: Tensor[(?, 3, ?, ?), float32], %gain: Tensor[(1, 3, 1, 1), float32]", "%x * %gain")
    assert [param.type_annotation.dtype for param in relay.with_pixels(module)["main"].params] == ["uint8", "float32"]


def test_a_default_can_still_be_overridden():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        g (float[H, W] x, float gain) => (float[H, W] y) <float gain = {2}> { y = Mul(x, gain) }""")
    model = relay.compile(relay.with_pixels(relay.load(model.SerializeToString())), specialize=False)
    pixel = np.uint8([[[10]]])
    assert (model(pixel).item(), model.run({"x": pixel, "gain": 3})[0].item()) == (20, 30)


def test_it_fuses_into_one_kernel_at_each_end():
    x, weight = relay.var("x", shape=(1, 3, relay.Any(), relay.Any())), relay.const(np.ones((3, 3, 3, 3), "float32"))
    network = relay.nn.conv2d(relay.nn.relu(relay.nn.conv2d(x, weight, padding=1)), weight, padding=1)
    module = relay.with_pixels(network, mean=[0.1, 0.2, 0.3], std=0.5, bgr=True, pad_to=32)
    assert len(make_plan(optimized(module)).kernels) <= 4


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        ("%x: Tensor[(5), float32]", {}, "no input takes a photo"),
        ("%x: Tensor[(?, ?), float32], %y: Tensor[(?, ?), float32]", {}, "choose with inputs"),
        ("%x: Tensor[(?, ?, ?, ?), float32]", {}, "give layout NCHW or NHWC"),
        ("%x: Tensor[(?, ?), int8]", {}, "int8 cannot hold"),
        ("%x: Tensor[(30, ?), float32]", {"pad_to": 4}, "no multiple"),
        ("%x: Tensor[(?, ?), float32]", {"pad_to": 0}, "pad_to is 0"),
        ("%x: Tensor[(?, ?), float32]", {"pad_to": 2.0}, "pad_to is 2.0"),
        ("%x: Tensor[(?, ?), float32]", {"mean": "0.5"}, "finite number"),
        ("%x: Tensor[(?, ?), float32]", {"std": [0]}, "holds a 0"),
        ("%x: Tensor[(?, ?), float32]", {"mean": [1, 2]}, "one per channel"),
        ("%x: Tensor[(?, ?), float32]", {"output_range": (1, 1)}, "two different"),
        ("%x: Tensor[(?, ?), float32]", {"channels": 5}, "1, 2, 3 or 4"),
        ("%x: Tensor[(?, ?), float32]", {"bits": 12}, "8 or 16"),
        ("%x: Tensor[(?, ?), float32]", {"inputs": "x"}, "must be a list"),
        ("%x: Tensor[(?, ?), float32]", {"inputs": ["y"]}, "no input 'y'"),
        ("%x: Tensor[(?, ?), float32]", {"results": [1]}, "no result 1"),
        ("%x: Tensor[(?, ?), float32]", {"results": [], "labels": True}, "there is none"),
    ],
)
def test_refusals(signature, options, message):
    with pytest.raises(relay.Error, match=message):
        relay.with_pixels(program(signature), **options)
