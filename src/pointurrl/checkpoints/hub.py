"""Models in Hugging Face repositories."""

import re
from pathlib import Path

from pointurrl.errors import InputError, first_line, needing

PREFIX = "hf://"


def fetch(name: str) -> Path:
    """Download "hf://OWNER/REPOSITORY[@REVISION][/FILE]" once. The file is by default model.safetensors."""
    if not (found := re.fullmatch(rf"{PREFIX}([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.+))?", name)):
        raise InputError(f"Cannot read {name}. Write {PREFIX}OWNER/REPOSITORY, with @REVISION or /FILE if need be.")
    with needing("hub", f"Loading {name}"):
        from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(found[1], found[3] or "model.safetensors", revision=found[2]))
    except Exception as error:  # Those of its HTTP client too.
        raise InputError(
            f"Could not download {name}: {first_line(error).rstrip('.')}. Check the name, or run `hf auth login`."
        ) from error
