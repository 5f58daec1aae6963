"""A photo's features as a blob, in under half the bytes that they take in memory."""

import zlib

import numpy as np

from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.features import Features, quantized

DESCRIPTOR_STEP = 8  # Of an int8 entry. This leaves three bits of SIFT's, and loses under 2% of the matches.
POSITION_STEPS = 2**16 - 1  # Across the image. One is a fiftieth of a pixel at the default size.


def pack_features(features: Features) -> bytes:
    # Descriptors have no repeated strings for deflate to find, and Huffman coding alone is ten times as fast.
    coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    codes = coder.compress(np.rint(features.descriptors / DESCRIPTOR_STEP).astype(np.int8).tobytes()) + coder.flush()
    positions = np.rint(features.positions.clip(0, 1) * POSITION_STEPS).astype(np.uint16)
    width = np.array(features.descriptors.shape[1])
    return pack(
        vars(features) | {"positions": positions, "descriptors": np.frombuffer(codes, np.uint8), "width": width}
    )


def unpack_features(data: bytes, with_descriptors: bool = True) -> Features:
    """Decoding the descriptors takes most of the time."""
    arrays = unpack(data)
    if (width := arrays.pop("width", None)) is None:  # Version 1 of the stage stored the arrays as they are.
        return Features(**arrays)
    codes = np.frombuffer(zlib.decompress(arrays["descriptors"].tobytes()) if with_descriptors else b"", np.int8)
    coarse = codes.reshape(-1, int(width)).astype(np.float32)
    # Matching compares dot products, so the descriptors must all have the same length again.
    arrays["descriptors"] = quantized(coarse / np.sqrt(np.einsum("ij,ij->i", coarse, coarse)).clip(1)[:, None])
    arrays["positions"] = arrays["positions"] / np.float32(POSITION_STEPS)
    return Features(**arrays)
