from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import torch

Input = TypeVar("Input")
Result = TypeVar("Result")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def batch_size(on_gpu: int) -> int:
    """A CPU gains nothing from batches, and without them no result depends on what else was in its batch."""
    return on_gpu if best_device().type == "cuda" else 1


def in_batches(
    run: Callable[[list[Input]], Iterable[Result]],
    inputs: Sequence[Input],
    size: int,
    kind: Callable[[Input], Hashable],
) -> list[Result]:
    """Return the result of each input. Only inputs of one `kind` share a batch, so that none needs padding."""
    by_kind, results, size = defaultdict(list), dict[int, Result](), batch_size(size)
    for index, each in enumerate(inputs):
        by_kind[kind(each)].append(index)
    for indices in by_kind.values():
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            results.update(zip(batch, run([inputs[index] for index in batch]), strict=True))
    return [results[index] for index in range(len(inputs))]
