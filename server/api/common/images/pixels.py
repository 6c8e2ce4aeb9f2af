"""The bytes of an image file to the pixels that a person would see."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MOST_PIXELS = 64_000_000
# Pillow's other decoders are rarely wanted, and some start programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


def count_pixels(data: bytes) -> int:
    """From the file's header alone."""
    with _opened(data) as picture:
        return picture.width * picture.height


def decode_image(data: bytes) -> Image:
    from PIL import ImageOps

    with _opened(data) as picture:
        ImageOps.exif_transpose(picture, in_place=True)
        return Image(picture.width, picture.height, _as_rgb(picture).tobytes())


@contextmanager
def _opened(data: bytes) -> Iterator["Picture"]:
    from PIL import Image as Pillow
    from PIL import UnidentifiedImageError

    too_large = RequestError(f"an image has more than {MOST_PIXELS:,} pixels: scale it down")
    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:  # reads the header alone
            if picture.width * picture.height > MOST_PIXELS:
                raise too_large
            yield picture
    except RequestError:
        raise
    except Pillow.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise RequestError("an image is not a PNG, JPEG, WebP or GIF file") from None
    except Exception as error:  # the decoders share no narrower base
        raise RequestError(f"an image is damaged: {error}") from None


def _as_rgb(picture: "Picture") -> "Picture":
    from PIL import Image as Pillow

    if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        levels = np.asarray(picture)
        clear = levels == picture.info.get("transparency", -1)
        picture = Pillow.fromarray(np.where(clear, 255, levels >> 8).astype(np.uint8))
    if picture.has_transparency_data:  # on white, or black text on a clear ground would vanish
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
