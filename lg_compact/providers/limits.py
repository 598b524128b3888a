"""Lists the limits that hosted providers document besides tokens. A refusal reveals any that are missing here."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from lg_compact.providers.description import Cloud, Description

MANY_IMAGES = 20
"""Claude takes only small images in a request that has more than this many."""

_MB = 1_000_000  # the smaller reading of a documented "MB"


@dataclass(frozen=True)
class MediaLimits:
    """The most that one request may hold. `None` stands for no known limit."""

    request_bytes: int | None = None
    """The whole body, with media in base64."""
    images: int | None = None
    documents: int | None = None
    pages: int | None = None
    """The pages of all PDFs together."""
    many_images_pixels: int | None = None
    """The longest side of any image, once there are more than `MANY_IMAGES`."""


_CLAUDE_BYTES: dict[Cloud | None, int] = {"aws": 20 * _MB, "vertex": 30 * _MB}
_CLAUDE_SMALL_WINDOW = 200_000


def media_limits(description: Description) -> MediaLimits:
    """Return the limits on bytes, images, documents and pages that the model's provider documents."""
    limits = MediaLimits()
    if "claude" in description.base_name:
        limits = _claude_limits(description)
    elif description.family == "gemini" and description.cloud is None:
        limits = MediaLimits(100 * _MB, images=3_600)
    elif urlsplit(description.url).hostname == "api.openai.com":
        limits = MediaLimits(512 * _MB, images=1_500)
    if _uses_converse(description):  # its limit of 20 images is documented for a message, not for a request
        limits = replace(limits, documents=5)
    return limits


def _claude_limits(description: Description) -> MediaLimits:
    """Return Claude's documented limits, which depend on its window and on the cloud that serves it."""
    most = 100 if description.profile_limit == _CLAUDE_SMALL_WINDOW else 600
    request_bytes = _CLAUDE_BYTES.get(description.cloud, 32 * _MB)
    return MediaLimits(request_bytes, images=most, pages=most, many_images_pixels=2_000)


def _uses_converse(description: Description) -> bool:
    """Tell whether the model is called through Bedrock's Converse API."""
    return description.family == "bedrock" and getattr(description.model, "beta_use_converse_api", True)
