"""What a local feature extractor and a matcher give. Importing it loads no PyTorch."""

from dataclasses import dataclass

from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class Keypoints:
    """The keypoints of one image, the best first."""

    pixels: Array
    """(N, 2) as x and y, where the centre of the top left pixel is (0.5, 0.5)."""
    descriptors: Array
    """(N, D), of unit length. LighterGlue also takes them scaled, such as in int8."""
    size: Array
    """The image's width and height in pixels."""

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Array | slice) -> "Keypoints":
        return Keypoints(self.pixels[rows], self.descriptors[rows], self.size)


@dataclass(frozen=True)
class Matches:
    indices: Array
    """(M, 2): a keypoint of the first image, and its match in the second."""
    scores: Array
    """(M,), from 0 to 1."""
