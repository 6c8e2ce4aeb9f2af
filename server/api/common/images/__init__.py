"""Images in requests, for every dialect: from a URL or an upload to upright RGB pixels."""

from collections.abc import Iterable

from slotwise.server.api.common.images.pixels import count_pixels, decode_image
from slotwise.server.api.common.images.sources import decode_inline, fetch, read_file
from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.prompts import no_projector
from slotwise.slots.client import current_client

# A few kilobytes of PNG can unpack to many megabytes, so the size of a body does not bound its images.
_MOST_PIXELS_IN_ALL = 200_000_000


async def load_image(runtime: Runtime, url: str) -> Image:
    """`url` is a data: URL, bare base64, an http(s) URL of a listed host, or a file:// URL under --media-path."""
    _require_projector(runtime)
    scheme = url[:8].lower()
    if scheme.startswith(("http://", "https://")):
        data = await fetch(url, runtime.settings.media_hosts)
    elif scheme.startswith("file://"):
        data = await runtime.prepare(read_file, url, runtime.settings.media_path)
    else:
        data = await runtime.prepare(decode_inline, url)
    return await image_from_bytes(runtime, data)


async def image_from_bytes(runtime: Runtime, data: bytes) -> Image:
    _require_projector(runtime)
    await current_client().grow(3 * await runtime.prepare(count_pixels, data))
    return await runtime.prepare(decode_image, data)


async def load_images(runtime: Runtime, sources: Iterable[str | bytes]) -> list[Image]:
    """All the images of one request, from URLs or file contents, under a cap on their pixels together."""
    images, pixels = [], 0
    for source in sources:
        image = await (load_image(runtime, source) if isinstance(source, str) else image_from_bytes(runtime, source))
        images.append(image)
        pixels += image.width * image.height
        if pixels > _MOST_PIXELS_IN_ALL:
            raise RequestError(f"the request's images hold more than {_MOST_PIXELS_IN_ALL:,} pixels in all")
    return images


def _require_projector(runtime: Runtime) -> None:
    if runtime.projector is None:
        raise no_projector(runtime)
