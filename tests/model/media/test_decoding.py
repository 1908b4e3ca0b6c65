"""Image files as people have them, against Pillow; and resizing, against PyTorch."""

import base64
import random
import struct
from pathlib import Path

import pytest
from helpers import BUILD, SANITIZED, fixture, run
from sighted_families import drawing, png_bytes, png_chunk

JUDGED = fixture("images.json")
FILES = {name: base64.b64decode(data) for name, (data, _) in JUDGED["files"].items()}
SAMPLES = ["baseline.jpg", "progressive.jpg", "interlaced.png", "lossy-alpha.webp"]
# The sanitizers need far more addresses than any cap would leave.
CAPPED = [] if SANITIZED else ["prlimit", "--as=150000000"]


def outcome(data, *resizing, status=0, through=()):
    """No library may print."""
    Path("image").write_bytes(data)
    program = BUILD / "tests/sum_pixels"
    result = run("image", *resizing, program=program, status=status, through=through)
    assert result.stderr == ""
    return result.stdout.strip()


def refusal(data):
    return outcome(data, status=1, through=CAPPED)


def test_pixels_are_pillows():
    assert {name: outcome(data) for name, data in FILES.items()} == {
        name: pixels for name, (_, pixels) in JUDGED["files"].items()
    }


def test_resizing_gives_pytorchs_bytes():
    for width, height, *resizing, pixels in JUDGED["resized"]:
        assert outcome(drawing(width, height), *resizing) == pixels


def test_other_formats_are_refused_by_name():
    starts = {
        "GIF": b"GIF89a",
        "BMP": b"BM",
        "TIFF": b"MM\0*",
        "HEIC": b"\0\0\0\x18ftypheic",
        "AVIF": b"\0\0\0\x1cftypavif",
        "JPEG XL": b"\xff\x0a",
        "PDF": b"%PDF-1.7",
        "SVG": b"<svg ",
    }
    for name, start in starts.items():
        assert f"the file is {name}, which isn't supported" in refusal(start + bytes(40))
    assert "isn't a JPEG, PNG or WebP" in refusal(b"some text")
    assert "empty" in refusal(b"")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_file_is_refused(name):
    data = FILES[name]
    for length in (12, 30, len(data) // 2, len(data) - 20, len(data) - 2):
        assert "cut short" in refusal(data[:length]), length


def jpeg_claiming(name, marker, side):
    at = FILES[name].index(marker) + 5
    return FILES[name][:at] + struct.pack(">HH", side, side) + FILES[name][at + 4 :]


def test_too_many_pixels_are_refused_before_decoding():
    assert "9000 by 9000 pixels are too many" in refusal(png_bytes(9000, 9000, []))
    assert "70000 by 1 pixels are too many" in refusal(png_bytes(70000, 1, []))
    assert "65535 by 65535 pixels" in refusal(jpeg_claiming("baseline.jpg", b"\xff\xc0", 65535))

    lossless = b"\x2f" + struct.pack("<I", 16000 | 16000 << 14) + bytes(7)
    webp = b"WEBPVP8L" + struct.pack("<I", len(lossless)) + lossless
    assert "16001 by 16001 pixels" in refusal(b"RIFF" + struct.pack("<I", len(webp)) + webp)


def test_missing_pixels_are_not_made_up():
    assert "premature end" in refusal(jpeg_claiming("baseline.jpg", b"\xff\xc0", 3000))
    assert "premature end" in refusal(jpeg_claiming("progressive.jpg", b"\xff\xc2", 2000))
    assert "Not enough image data" in refusal(png_bytes(3000, 3000, [bytes(9000)]))


def test_a_lack_of_memory_is_an_error():
    assert ("data" if SANITIZED else "out of host memory") in refusal(png_bytes(8000, 8000, []))


def test_a_jpeg_of_endless_scans_is_refused():
    data = FILES["progressive.jpg"]
    scan = data[data.index(b"\xff\xda") :]
    scan = scan[: scan.index(b"\xff\xc4")]
    assert "more than 100 scans" in refusal(data.replace(scan, scan * 200))


def test_what_follows_or_accompanies_the_pixels_does_no_harm():
    plain = FILES["plain.png"]
    odd = png_chunk(b"zTXt", b"k\0\0nonsense") + png_chunk(b"eXIf", b"II*\0\xff\xff\xff\xff")
    assert outcome(plain[:33] + odd + plain[33:] + b"tail") == outcome(plain)
    assert outcome(FILES["baseline.jpg"] + b"a phone's video") == outcome(FILES["baseline.jpg"])


def test_damage_never_crashes():
    rng = random.Random(1)
    for name in SAMPLES * 10:
        data = bytearray(FILES[name])
        data[rng.randrange(len(data))] = rng.randrange(256)
        assert outcome(data, status=(0, 1))
