"""Images as inputs of the tool, against Pillow."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from headrace import Error, load_image
from tool_support import port

FREE = ["n", 3, "h", "w"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ORIENTATION = 0x0112


@pytest.fixture
def photo(rng):
    return Image.fromarray(rng.integers(0, 256, (45, 67, 3), np.uint8))


def save(cli, image, kind="PNG", **options):
    """The name says nothing of the format. Returns what Pillow reads back."""
    image.save(cli.folder / "IMAGE.DAT", kind, **options)
    with Image.open(cli.folder / "IMAGE.DAT") as saved:
        return ImageOps.exif_transpose(saved)


def feed(cli, shape, *flags, dtype="f4"):
    model = cli.echo_model(port("x", dtype, shape))
    return cli.outputs(model, "-i", "IMAGE.DAT", *flags)["x_out"]


def refusal(cli, shape, *flags):
    return cli.error("run", cli.echo_model(port("x", "f4", shape)), "-i", "IMAGE.DAT", *flags)


def planes(pixels):
    return np.asarray(pixels).transpose(2, 0, 1)[None]


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
@pytest.mark.parametrize("target", ["RGB", "L"])
def test_png_modes(cli, rng, photo, mode, target):
    image = photo.convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(rng.integers(0, 256, (45, 67), np.uint8)))
    expected = np.atleast_3d(save(cli, image).convert(target))
    assert_close(feed(cli, [1, len(target), "h", "w"]), planes(expected) / 255)


def test_small_palette_with_a_transparent_entry(cli, photo):
    expected = save(cli, photo.quantize(16), bits=4, transparency=3).convert("RGB")
    assert_close(feed(cli, FREE), planes(expected) / 255)


def write_png(cli, height, width, depth, scanlines, is_interlaced=False):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, is_interlaced)
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in scanlines))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    (cli.folder / "IMAGE.DAT").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def test_interlaced_16_bit_png_keeps_its_precision(cli, rng):
    pixels = rng.integers(0, 65536, (9, 11, 3)).astype(">u2")
    adam7 = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    lines = [line for top, down, left, across in adam7 for line in pixels[top::down, left::across]]
    write_png(cli, 9, 11, 16, lines, is_interlaced=True)
    assert_close(feed(cli, FREE), planes(pixels) / 65535)


def test_16_bit_grey_is_resized_in_16_bits(cli, rng):
    image = save(cli, Image.fromarray(rng.integers(0, 65536, (30, 40), np.uint16)))
    expected = np.asarray(image.convert("F").resize((13, 11), Image.BILINEAR)) / 65535
    np.testing.assert_allclose(feed(cli, [1, 1, 11, 13])[0, 0], expected, rtol=0, atol=1.5 / 65535)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_modes(cli, rng, mode, progressive):
    image = Image.frombytes(mode, (67, 45), rng.bytes(45 * 67 * len(mode)))
    expected = save(cli, image, "JPEG", progressive=progressive).convert("RGB")
    assert_close(feed(cli, FREE), planes(expected) / 255)


@pytest.mark.parametrize("orientation", range(1, 10))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", "<"), ("PNG", ">")])
def test_exif_orientation(cli, photo, orientation, kind, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION] = orientation
    expected = save(cli, photo, kind, exif=exif)
    assert_close(feed(cli, FREE), planes(expected) / 255)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("height", "width"), [(7, 9), (100, 131), (45, 20), (90, 30), (1, 1)])
def test_resizing_gives_pillows_pixels(cli, photo, method, height, width):
    expected = save(cli, photo).resize((width, height), Image.Resampling[method.upper()])
    found = feed(cli, FREE, "--resize", f"{height}x{width}", "--filter", method)
    assert_close(found, planes(expected) / 255)


@pytest.mark.parametrize("shape", [FREE, [1, 3, 224, 224], None])
def test_imagenet_preset(cli, photo, shape):
    pixels = np.asarray(save(cli, photo).resize((381, 256), Image.BILINEAR))[16:240, 78:302]
    expected = planes((pixels / 255 - MEAN) / STD)
    assert_close(feed(cli, shape, "--preset", "imagenet"), expected)
    assert_close(feed(cli, shape, "--preset", "imagenet", "--bgr"), expected[:, ::-1])


def test_crop_scale_mean_and_std_in_bgr(cli, photo):
    pixels = np.asarray(save(cli, photo))[12:33, 18:49, ::-1]
    flags = ["--crop", "21x31", "--bgr", "--scale", "1/2", "--mean", "50,60,70", "--std", "64"]
    assert_close(feed(cli, FREE, *flags), planes((pixels / 2 - [50, 60, 70]) / 64))


@pytest.mark.parametrize(
    ("declared", "flags", "mode", "size", "arrange"),
    [
        (["n", 3, 20, 30], [], "RGB", (30, 20), planes),
        (["n", 3, 15, "w"], [], "RGB", (22, 15), planes),
        (FREE, ["--shape", "1x3x8x9"], "RGB", (9, 8), planes),
        (FREE, ["--resize", "90"], "RGB", (134, 90), planes),
        (["n", 20, 30, 3], [], "RGB", (30, 20), lambda pixels: pixels[None]),
        (None, ["--nhwc"], "RGB", (67, 45), lambda pixels: pixels[None]),
        (None, ["--grey"], "L", (67, 45), lambda pixels: pixels[None, None]),
        ([20, 30, 3], [], "RGB", (30, 20), lambda pixels: pixels),
        ([3, 20, 30], [], "RGB", (30, 20), lambda pixels: planes(pixels)[0]),
        (["n", 28, 28], [], "L", (28, 28), lambda pixels: pixels[None]),
        (["n", 784], [], "L", (28, 28), lambda pixels: pixels.reshape(1, 784)),
    ],
)
def test_the_declared_shape_sets_the_defaults(cli, photo, declared, flags, mode, size, arrange):
    pixels = np.asarray(save(cli, photo).convert(mode).resize(size, Image.BILINEAR))
    assert_close(feed(cli, declared, *flags), arrange(pixels) / 255)


def test_an_input_of_bytes_gets_the_pixels(cli, photo):
    expected = np.asarray(save(cli, photo))[None]
    np.testing.assert_array_equal(feed(cli, [1, "h", "w", 3], dtype="u1"), expected, strict=True)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WebP", "BMP", "GIF", "TIFF"])
@pytest.mark.parametrize("length", [20, 1000])
def test_truncated_images_are_refused(cli, photo, kind, length):
    save(cli, photo, kind)
    path = cli.folder / "IMAGE.DAT"
    path.write_bytes(path.read_bytes()[:length])
    assert f"IMAGE.DAT is not a readable {kind}" in refusal(cli, FREE)


def test_the_size_limit(cli, photo):
    write_png(cli, 60000, 60000, 8, [])
    assert "60000x60000 is past the limit" in refusal(cli, FREE)
    save(cli, photo, "JPEG")
    assert "past the limit" in refusal(cli, FREE, "--resize", "50000")
    path = cli.folder / "IMAGE.DAT"
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 45, 67), b"\xea\x60" * 2, 1))
    assert "60000x60000 is past the limit" in refusal(cli, FREE)


def test_images_that_do_not_suit_the_model(cli, photo):
    save(cli, photo)
    assert "1 or 3 channels" in refusal(cli, [1, 5, 8, 8])
    assert "takes f32[1,10]" in refusal(cli, [1, 10])
    assert "cannot crop 50x50 from 45x67" in refusal(cli, FREE, "--crop", "50")
    assert "grey" in refusal(cli, [1, 1, 8, 8], "--mean", "1,2,3")


def test_other_formats_are_named(cli):
    (cli.folder / "IMAGE.DAT").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    assert "in HEIC format; convert it" in refusal(cli, FREE)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("WebP", "RGB", {}),
        ("WebP", "RGBA", {"lossless": True, "exact": True}),
        ("WebP", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (67, 45))]}),
        *[("BMP", mode, {}) for mode in ["RGB", "RGBA", "L", "P", "1"]],
        ("GIF", "P", {"interlace": False, "transparency": 3}),
        ("GIF", "L", {}),
        ("GIF", "P", {"save_all": True, "append_images": [Image.new("P", (67, 45))]}),
        *[("TIFF", mode, {}) for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]],
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"big_tiff": True}),
    ],
)
def test_other_formats_give_pillows_pixels(cli, rng, photo, kind, mode, options):
    image = photo.convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(rng.integers(0, 256, (45, 67), np.uint8)))
    expected = save(cli, image, kind, **options).convert("RGB")
    assert_close(feed(cli, FREE), planes(expected) / 255)


def test_deep_tiff(cli, rng):
    pixels = rng.integers(0, 65536, (9, 11), np.uint16)
    save(cli, Image.fromarray(pixels), "TIFF")
    assert_close(feed(cli, [1, 1, 9, 11])[0, 0], pixels / 65535)
    save(cli, Image.fromarray(pixels.astype("f4")), "TIFF")
    assert "floating-point" in refusal(cli, FREE)


@pytest.mark.parametrize("kind", ["WebP", "TIFF"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_orientation_of_other_formats(cli, photo, kind, mode):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    photo.convert(mode).save(cli.folder / "IMAGE.DAT", kind, exif=exif, lossless=True)
    expected = np.rot90(photo.convert(mode).convert("RGB"), -1)
    assert_close(feed(cli, FREE), planes(expected) / 255)


def test_python_loads_an_image_as_the_tool_does(cli, photo):
    save(cli, photo)
    expected = feed(cli, FREE, "--resize", "20x30", "--mean", "0.1,0.2,0.3", "--bgr")
    path, model = cli.folder / "IMAGE.DAT", cli.folder / "model.onnx"
    found = load_image(path, model, resize=(20, 30), mean=[0.1, 0.2, 0.3], bgr=True)
    np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(Error, match="no option 'size'"):
        load_image(path, model, size=3)
    with pytest.raises(Error, match="model.onnx is no image"):
        load_image(model, model)


@pytest.mark.parametrize("arrange", [np.asarray, planes, lambda each: planes(each)[0]])
def test_an_array_of_bytes_is_an_image_to_the_image_flags(cli, photo, arrange):
    cli.array("IMAGE.DAT", arrange(photo))
    expected = planes(photo.resize((20, 10), Image.BILINEAR))[:, ::-1] / 255
    assert_close(feed(cli, FREE, "--resize", "10x20", "--bgr"), expected)


def test_image_flags_are_not_dropped_in_silence(cli, photo):
    cli.array("IMAGE.DAT", np.concatenate([planes(photo)] * 2))
    expected = planes(photo.resize((20, 10), Image.BILINEAR)).repeat(2, 0) / 255
    assert_close(feed(cli, FREE, "--resize", "10x20"), expected)
    cli.array("IMAGE.DAT", np.zeros((2, 5, 8, 8), "u1"))
    assert "--preset needs images" in refusal(cli, FREE, "--preset", "imagenet")
    cli.array("IMAGE.DAT", planes(photo) / 255)
    words = ["run", "model.onnx", "-i", "IMAGE.DAT", "--preset", "imagenet"]
    assert "leaves IMAGE.DAT as it is" in cli(*words).stderr


def test_a_mean_for_unscaled_pixels_gets_a_notice(cli, photo):
    save(cli, photo)
    words = ["run", cli.echo_model(port("x", "f4", FREE)), "-i", "IMAGE.DAT", "--mean", "127"]
    assert "--scale 1 keeps them" in cli(*words).stderr
    assert cli(*words, "--scale", "1").stderr == ""


def test_a_mask_beside_an_image_keeps_its_values(cli, photo):
    save(cli, photo)
    mask = np.eye(3, dtype="u1")
    model = cli.echo_model(port("x", "f4", FREE), port("mask", "f4", [3, 3]))
    words = ["-i", "x=IMAGE.DAT", "-i", f"mask={cli.array('mask.npy', mask)}", "--mean", "0.5"]
    np.testing.assert_array_equal(cli.outputs(model, *words)["mask_out"], mask)
