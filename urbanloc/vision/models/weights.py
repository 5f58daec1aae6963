"""Finds every model's weights, and identifies them without loading them. Importing it loads no PyTorch."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from urbanloc.errors import ModelError

HUB_FILE = "model.safetensors"
COMMIT_DIGITS = 40
UNKNOWN = "unknown"
"""The identity of weights that this machine cannot reach."""
TIMEOUT_S = 10
"""A firewall may drop a connection without a word."""
RETRY_S = 3600
"""A process that could not download the matcher's weights waits this long before it tries again."""

log = logging.getLogger(__name__)
_failures: dict[str | None, float] = {}


@dataclass(frozen=True)
class Weights:
    name: str
    """A repository on the Hugging Face Hub, the published name of the file at `url`, or an absolute path."""
    sha256: str | None = None
    revision: str | None = None
    url: str | None = None
    cached_as: str | None = None
    """The file's name in PyTorch's cache, where kornia gives it another."""

    def local(self) -> Path | None:
        """The user's own file or folder, which comes before any download."""
        if Path(self.name).is_absolute():
            return Path(self.name)
        if not (folder := os.environ.get("URBANLOC_MODELS")):
            return None
        if not (root := Path(folder).expanduser()).is_dir():
            raise ModelError(f"URBANLOC_MODELS is {folder}, which is not a folder")
        return next(filter(Path.exists, (root / self.name, root / Path(self.name).name)), None)

    def file(self) -> Path:
        """The file of weights. One that was downloaded is checked against its pin."""
        if path := self.local():
            return path / HUB_FILE if path.is_dir() else path
        path = self._from_url(self.url) if self.url else self._from_hub(HUB_FILE)
        if _sha256(path) != self.sha256:
            raise ModelError(f"{path} does not have the published SHA-256. Delete it, and it is downloaded again")
        return path

    def pretrained(self, auto_class: str) -> Any:
        """A model, processor or configuration of transformers. No code that comes with it is run."""
        import transformers

        transformers.logging.disable_progress_bar()
        source = self.local() or self.name
        return getattr(transformers, auto_class).from_pretrained(
            source, revision=self.revision, trust_remote_code=False
        )

    def identity(self) -> str:
        """The SHA-256 of a file or of a folder's files, or the commit of a model that a user names on the Hub."""
        path = self.local()
        with suppress(OSError, ValueError):
            if not path:
                return self.sha256 or self._from_hub("config.json").parent.name
            if self.sha256 or not path.is_dir():
                return _sha256(self.file())
            files = sorted(each for each in path.iterdir() if each.suffix in (".safetensors", ".bin", ".json", ".txt"))
            return hashlib.sha256(" ".join(map(_sha256, files)).encode()).hexdigest()
        return UNKNOWN

    def at(self, identity: str | None) -> "Weights":
        """At the commit that another machine has found, if `identity` is one."""
        return replace(self, revision=identity) if identity and len(identity) == COMMIT_DIGITS else self

    def _from_url(self, url: str) -> Path:
        """The file is kept where kornia keeps it, in PyTorch's cache."""
        home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
        if (path := Path(home, "hub/checkpoints", self.cached_as or self.name).expanduser()).exists():
            return path
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            raise ConnectionError(f"{self.name} has not been downloaded, and HF_HUB_OFFLINE is set")
        import httpx

        try:
            content = httpx.get(url, follow_redirects=True, timeout=TIMEOUT_S).raise_for_status().content
        except httpx.HTTPError as error:
            raise ConnectionError(f"{url} could not be downloaded ({str(error).partition(' for url')[0]})") from error
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise ConnectionError(f"what {url} sent does not have the published SHA-256")
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            (whole := Path(folder, path.name)).write_bytes(content)
            return whole.replace(path)

    def _from_hub(self, file: str) -> Path:
        """A cached revision is kept, even when its branch has moved."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        path = try_to_load_from_cache(self.name, file, revision=self.revision)
        return Path(path if isinstance(path, str) else hf_hub_download(self.name, file, revision=self.revision))


DINOV2 = Weights(
    "facebook/dinov2-small",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
)
OWL_VIT = Weights(
    "google/owlvit-base-patch32",
    "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
    revision="cbc355fb364588351c5d51c7f74465e8e7ec6f72",
)
SIGLIP = Weights(
    "google/siglip-base-patch16-224",
    "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
    revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
)
ALIKED = Weights(
    "aliked-n16rot.pth",
    "ddf3abbf38e86f6a74540d214e1a9712c54b2d8551abc864542199f2347d7332",
    url="https://github.com/Shiaoming/ALIKED/raw/main/models/aliked-n16rot.pth",
)
LIGHTGLUE = Weights(
    "aliked_lightglue.pth",
    "d975e965b105311a6143194852297dff4f02aea5cc2e10cecfed966ca0e22503",
    url="https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv/aliked_lightglue.pth",
    cached_as="aliked_lightglue_v0-1_arxiv-pth",
)
XFEAT = Weights(
    "xfeat.pt",
    "0f5187fd7bedd26c7fe6acc9685444493a165a35ecc087b33c2db3627f3ea10b",
    url="https://github.com/verlab/accelerated_features/raw/main/weights/xfeat.pt",
)
LIGHTERGLUE = Weights(
    "xfeat-lighterglue.pt",
    "766102df37f11189efe5b0811d1f47c72b22629b79bfabfcfff9d2a2f84654b8",
    url="https://github.com/verlab/accelerated_features/raw/main/weights/xfeat-lighterglue.pt",
)


def has_xfeat() -> bool:
    """Whether XFeat and LighterGlue can be loaded. It downloads them if need be, and warns once if it cannot."""
    if XFEAT.local() and LIGHTERGLUE.local():
        return True
    if time.monotonic() < _failures.get(XFEAT.url, -RETRY_S) + RETRY_S:
        return False
    try:
        XFEAT.file()
        LIGHTERGLUE.file()
    except OSError as error:
        if XFEAT.url not in _failures:
            log.warning(
                "Localizing without XFeat and LighterGlue, so more photos will be refused: %s. "
                "Put %s and %s in the folder that URBANLOC_MODELS names, and build again.",
                *(error, XFEAT.name, LIGHTERGLUE.name),
            )
        _failures[XFEAT.url] = time.monotonic()
        return False
    return True


def aliked_weights(file: str) -> Weights:
    return Weights(str(Path(file).absolute())) if file else ALIKED


def detector_weights(name: str) -> Weights:
    """From a folder's absolute path, a name on the Hub, or NAME@REVISION."""
    repository, _, revision = (name, "", "") if Path(name).is_absolute() else name.partition("@")
    return {OWL_VIT.name: OWL_VIT, SIGLIP.name: SIGLIP}.get(name) or Weights(repository, revision=revision or None)


@contextmanager
def loading(model: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub, safetensors and each model raise errors of their own.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(f"Cannot load {model}: {cause}. {advice}") from error


def _sha256(path: Path) -> str:
    status = path.stat()
    return _remembered_sha256(path.resolve(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _remembered_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    """Weights run to hundreds of MB, so each version of a file is read once, and its hash is kept in `HF_HOME`."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    note = Path(HF_ASSETS_CACHE, "urbanloc", hashlib.sha256(repr((path, stamp)).encode()).hexdigest())
    with suppress(OSError):
        if digest := note.read_text():
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # The cache may be read-only.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest
