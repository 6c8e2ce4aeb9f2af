import base64
import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx2
import numpy as np
import pytest
from PIL import Image

from slotwise.server.api.common import images
from slotwise.server.api.common.images import load_image, load_images, pixels, sources
from slotwise.server.api.common.images.pixels import decode_image
from slotwise.server.errors import RequestError
from tests.tiny_vision import data_url, encoded, noise

PICTURE = noise(0, 2, 1)
PNG = encoded(PICTURE)


def runtime(projector=True, media_hosts=(), media_path=""):
    async def prepare(work, *arguments):
        return work(*arguments)

    settings = SimpleNamespace(media_hosts=media_hosts, media_path=str(media_path), mmproj_auto=True)
    return SimpleNamespace(projector=object() if projector else None, settings=settings, prepare=prepare)


async def refusal(url, **settings):
    with pytest.raises(RequestError) as raised:
        await load_image(runtime(**settings), url)
    assert raised.value.status == 400
    return str(raised.value)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        kind, _, argument = self.path[1:].partition("/")
        self.send_response({"to": 302, "loop": 302, "absent": 404}.get(kind, 200))
        if kind in ("to", "loop"):
            self.send_header("Location", argument or "/loop")
        if kind == "packed":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if kind == "slow":
            self.server.closing.wait(30)
        else:
            self.wfile.write(gzip.compress(PNG) if kind == "packed" else PNG)

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in servers:
        server.host, server.requests, server.closing = f"127.0.0.1:{server.server_port}", [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield servers
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


async def test_inline_spellings_and_formats():
    bare = base64.b64encode(PNG).decode()
    spellings = [bare, base64.encodebytes(PNG).decode(), base64.urlsafe_b64encode(PNG).decode().rstrip("=")]
    for url in [*spellings, data_url(PICTURE), data_url(PICTURE, "WEBP", lossless=True)]:
        assert (await load_image(runtime(), url)).rgb == PICTURE.tobytes()
    frames = [Image.new("RGB", (2, 1), colour) for colour in ("red", "blue")]
    assert decode_image(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:])).rgb == b"\xff\0\0" * 2
    cyan = decode_image(encoded(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "JPEG"))
    assert list(cyan.rgb) == pytest.approx([0, 255, 255], abs=3)


def test_exif_turns_an_image_upright():
    upright = Image.new("RGB", (16, 32), "white")
    upright.paste("black", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decode_image(encoded(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif))
    assert (image.width, image.height) == (16, 32)
    assert list(image.rgb) == pytest.approx(list(upright.tobytes()), abs=3)


def test_clear_pixels_are_white_and_16_bits_are_scaled():
    for picture in (Image.new("RGBA", (1, 1)), Image.new("LA", (1, 1))):
        assert decode_image(encoded(picture)).rgb == b"\xff" * 3
    assert decode_image(encoded(Image.new("P", (1, 1)), "GIF", transparency=0)).rgb == b"\xff" * 3
    deep = Image.fromarray(np.array([[0, 0x4000, 0xFFFF]], np.uint16))
    assert decode_image(encoded(deep)).rgb[::3] == b"\0\x40\xff"
    assert decode_image(encoded(deep, transparency=0)).rgb[::3] == b"\xff\x40\xff"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("", "not a PNG"),
        ("nope", "not a PNG"),
        ("né", "neither valid base64"),
        ("/tmp/a.png", "neither valid base64"),
        ("data:image/png,abcd", "must be base64"),
        (data_url(PICTURE, "BMP"), "not a PNG"),
        (base64.b64encode(PNG[:200]).decode(), "damaged"),
        ("file://a.png", "--media-path"),
    ],
    ids=range(8),
)
async def test_bad_images(url, expected):
    assert expected in await refusal(url)


async def test_pixels_are_capped_for_one_image_and_for_all(monkeypatch):
    assert "scale it down" in await refusal(data_url(Image.new("1", (8001, pixels.MOST_PIXELS // 8000))))
    monkeypatch.setattr(images, "_MOST_PIXELS_IN_ALL", 2 * PICTURE.width * PICTURE.height)
    assert len(await load_images(runtime(), [PNG, data_url(PICTURE)])) == 2
    with pytest.raises(RequestError, match="in all"):
        await load_images(runtime(), [PNG] * 3)


async def test_files_come_only_from_under_the_media_path(tmp_path):
    folder = tmp_path / "media"
    (folder / "sub").mkdir(parents=True)
    for path in (folder / "sub/a b.png", tmp_path / "media-outside.png"):
        path.write_bytes(PNG)
    (folder / "in.png").symlink_to(folder / "sub/a b.png")
    (folder / "out.png").symlink_to(tmp_path / "media-outside.png")
    (folder / "loop").symlink_to("loop")
    for name in ("sub/a b.png", "sub/a%20b.png", "in.png", folder / "in.png"):
        assert (await load_image(runtime(media_path=folder), f"file://{name}")).rgb == PICTURE.tobytes()
    outside = ("../media-outside.png", "%2e%2e/media-outside.png", tmp_path / "media-outside.png", "out.png")
    for name in (*outside, "sub", "loop", "absent", "a\0b", "x" * 5000):
        assert "no readable file" in await refusal(f"file://{name}", media_path=folder)


async def test_only_listed_hosts_are_asked_at_any_hop(sites):
    listed, other = sites
    hosts = (listed.host,)
    assert "--mmproj" in await refusal(f"http://{listed.host}/a", projector=False, media_hosts=hosts)
    assert "--media-hosts" in await refusal(f"http://{listed.host}/a")
    assert listed.requests == []
    for url in (other.host, f"{listed.host}@{other.host}", f"{listed.host}/to/http://{other.host}/a"):
        assert "not in --media-hosts" in await refusal(f"http://{url}", media_hosts=hosts)
    assert other.requests == []
    image = await load_image(
        runtime(media_hosts=(*hosts, other.host)), f"http://{listed.host}/to/http://{other.host}/a"
    )
    assert image.rgb == PICTURE.tobytes()


async def test_fetching_is_limited(sites, monkeypatch):
    site = sites[0]

    async def refused(path):
        return await refusal(f"http://{site.host}/{path}", media_hosts=(site.host,))

    assert "redirects more than 3" in await refused("loop") and len(site.requests) == 4
    assert "HTTP 404" in await refused("absent")
    assert "not a PNG" in await refused("packed")
    monkeypatch.setattr(sources, "MOST_BYTES", len(PNG) - 1)
    assert "larger than" in await refused("a")
    monkeypatch.setattr(sources, "MOST_SECONDS", 0.1)
    assert "took more than" in await refused("slow")


@pytest.mark.parametrize(
    ("url", "entry", "listed"),
    [
        ("https://A.example/x", "a.EXAMPLE", True),
        ("https://a.example:443/x", "a.example:443", True),
        ("http://a.example/x", "a.example:443", False),
        ("http://a.example:8080/x", "a.example", False),
        ("ftp://a.example/x", "a.example", False),
        ("http://b.a.example/x", "a.example", False),
        ("http://b.a.example/x", "*.a.example", True),
        ("http://ba.example/x", "*.a.example", False),
        ("http://a.example.test/x", "a.example", False),
    ],
)
def test_host_entries(url, entry, listed):
    assert sources.is_listed(httpx2.URL(url), [entry]) is listed
