"""The image files that a browser is given."""

import base64
import hashlib
import io
from dataclasses import dataclass, field
from pathlib import PurePath

from PIL import Image

_LONGEST_JPEG = 65_500


@dataclass
class Gallery:
    """Encoded pictures, named by their content, so that one that is shown twice is kept once."""

    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, picture: Image.Image, profile: bytes | None = None, exact: bool = True) -> str:
        """The picture's name. Unless it must be `exact`, it may be stored as a fine JPEG."""
        stream = io.BytesIO()
        if exact or picture.has_transparency_data or max(picture.size) > _LONGEST_JPEG:
            kind = "png"
            picture.save(stream, kind, compress_level=1, icc_profile=profile)
        else:
            kind = "jpeg"
            picture.save(stream, kind, quality=95, subsampling=0, icc_profile=profile)
        name = f"{hashlib.sha256(stream.getbuffer()).hexdigest()[:16]}.{kind}"
        self.files[name] = stream.getvalue()
        return name

    def data_url(self, name: str) -> str:
        content = base64.b64encode(self.files[name]).decode()
        return f"data:image/{PurePath(name).suffix[1:]};base64,{content}"
