"""Image files of every common kind give the tensor that they look like."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from mlgraph import images

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = RGB[..., 0]


def file(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return io.BytesIO(buffer.getvalue())


def pixels(source, **options):
    return images.to_tensor(source, layout="nhwc", data_type="uint8", **options)[0]


def test_layout_order_and_normalisation(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "photo.png")
    tensor = images.to_tensor(path, mean=images.IMAGENET_MEAN, std=images.IMAGENET_STD)
    assert tensor.dtype == np.float32 and tensor.flags.c_contiguous
    expected = (RGB / 255 - images.IMAGENET_MEAN) / images.IMAGENET_STD
    np.testing.assert_allclose(tensor, expected.transpose(2, 0, 1)[None], 1e-6)
    caffe = images.to_tensor(str(path), layout="nhwc", channels="bgr", scale=1, mean=[104, 117, 123])
    np.testing.assert_array_equal(caffe[0], RGB[..., ::-1] - np.array([104, 117, 123]))
    luma = RGB @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(pixels(path, channels="grey")[..., 0], luma, atol=0.51)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "nhwc", "channels": "bgr", "mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]},
        {"channels": "grey", "scale": 2 / 255, "mean": 1},
    ],
)
def test_to_image_is_the_inverse(options):
    original = GREY if options.get("channels") == "grey" else RGB
    for data_type in ("float32", "float16"):
        tensor = images.to_tensor(Image.fromarray(original), data_type=data_type, **options)
        for given in (tensor, tensor[0]):
            np.testing.assert_array_equal(images.to_image(given, **options), original)


def test_to_image_clips():
    np.testing.assert_array_equal(images.to_image([[-1, 0.5, np.inf]], channels="grey"), [[0, 128, 255]])


def test_grey_files():
    expected = np.dstack([GREY] * 3)
    np.testing.assert_array_equal(pixels(file(Image.fromarray(GREY))), expected)
    np.testing.assert_array_equal(pixels(file(Image.fromarray(GREY > 99))), (expected > 99) * 255)
    deep = GREY.astype(np.uint16) * 256 + 3
    for source in (file(Image.fromarray(deep)), file(Image.fromarray(deep.astype(">u2")), "TIFF")):
        np.testing.assert_allclose(images.to_tensor(source)[0], [deep / 65535] * 3, 1e-6)
    assert images.to_tensor(file(Image.fromarray(deep)), size=(2, 2)).shape == (1, 3, 2, 2)
    assert pixels(file(Image.fromarray(deep), transparency=int(deep[0, 0])))[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_palettes(format):
    image = Image.frombytes("P", (3, 1), bytes([2, 0, 1]))
    image.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255])
    assert pixels(file(image, format)).tolist() == [[[0, 0, 255], [255, 0, 0], [0, 255, 0]]]
    assert pixels(file(image, format, transparency=0)).tolist() == [[[0, 0, 255], [255, 255, 255], [0, 255, 0]]]


def test_alpha_lies_on_the_background():
    rgba = Image.fromarray(np.array([[[200, 0, 0, 255], [200, 0, 0, 51], [9, 9, 9, 0]]], np.uint8))
    assert pixels(file(rgba)).tolist() == [[[200, 0, 0], [244, 204, 204], [255, 255, 255]]]
    assert pixels(file(rgba), background="black").tolist() == [[[200, 0, 0], [40, 0, 0], [0, 0, 0]]]
    grey_alpha = Image.fromarray(np.array([[[100, 255], [100, 0]]], np.uint8))
    assert pixels(file(grey_alpha), channels="grey").tolist() == [[[100], [255]]]


def test_cmyk():
    np.testing.assert_allclose(
        pixels(file(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"))[0, 0], [255, 0, 0], atol=2
    )


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (1, RGB),
        (2, RGB[:, ::-1]),
        (3, RGB[::-1, ::-1]),
        (5, RGB.swapaxes(0, 1)),
        (6, np.rot90(RGB)),
        (8, np.rot90(RGB, -1)),
    ],
)
def test_exif_orientation(format, orientation, stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    source = file(Image.fromarray(stored), format, exif=exif, lossless=True)
    np.testing.assert_array_equal(pixels(source), RGB)
    np.testing.assert_array_equal(pixels(Image.open(source)), RGB)


def test_crop_keeps_the_middle_and_stretch_keeps_all():
    image = Image.fromarray(RGB)
    np.testing.assert_array_equal(pixels(image, size=(4, 2)), RGB[:, 2:4])
    halves = Image.fromarray(np.repeat([[0, 255]], 30, 1).repeat(6, 0).astype(np.uint8))
    stretched = pixels(halves, size=(8, 6), fit="stretch", channels="grey")
    assert stretched.shape == (8, 6, 1) and (stretched[:, 0] == 0).all() and (stretched[:, -1] == 255).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "chw"}, "layout must be one of nchw, nhwc"),
        ({"channels": "gray"}, "channels must be one of rgb, bgr, grey"),
        ({"mean": [1, 2]}, "mean has 2 values"),
        ({"std": [1, 0, 1]}, "must not be 0"),
        ({"size": (0, 4)}, "size must be"),
        ({"size": 224}, "size must be"),
        ({"data_type": "int8"}, "int8 cannot hold"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        images.to_tensor(Image.fromarray(RGB), **options)


def test_bad_images(monkeypatch):
    with pytest.raises(ValueError, match="32-bit pixels"):
        images.to_tensor(Image.fromarray(GREY.astype(np.float32)))
    with pytest.raises(OSError, match="truncated"):
        images.to_tensor(io.BytesIO(file(Image.fromarray(RGB)).read()[:-50]))
    with pytest.raises(ValueError, match="not one rgb image"):
        images.to_image(np.zeros((2, 3, 4, 4)))
    with pytest.raises(ValueError, match="NaN"):
        images.to_image(np.full((3, 1, 1), np.nan))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    with pytest.raises(ValueError, match="exceeds limit"):
        images.to_tensor(file(Image.fromarray(RGB)))
