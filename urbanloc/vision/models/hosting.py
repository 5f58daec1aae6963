"""The one way to a model, which runs either in this process or in the process that owns a GPU.

Until `attach` is called, everything here is a plain call. After it, a model is a proxy whose public methods run on the
GPU's `ModelServer`. Their arguments and results must therefore be arrays and plain data, and never tensors.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from urbanloc.errors import GpuError
from urbanloc.vision.arrays import Function

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Call(NamedTuple):
    model: str
    """The hash of its recipe, which is the same in every process that asks for that model."""
    method: str | None
    """None asks for the model's public attributes."""
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    is_long: bool = False
    recipe: bytes | None = None
    """A pickled function that loads the model. It may hold a whole scene, so it is sent only on `NotLoadedError`."""


class NotLoadedError(Exception):
    """The server lacks the model, and the call has no recipe."""


_send: Callable[[Call], Any] | None = None
_is_local = ContextVar("is_local", default=False)
_caches: list[Any] = []


def attach(send: Callable[[Call], Any] | None) -> None:
    """Have `send` carry out this process's calls from now on. A call for which it raises `GpuError` runs here."""
    global _send
    _send = send


@contextmanager
def locally() -> Iterator[None]:
    """Load and run models in this thread, whatever is attached."""
    token = _is_local.set(True)
    try:
        yield
    finally:
        _is_local.reset(token)


def is_attached() -> bool:
    return _send is not None and not _is_local.get()


def host(load: Callable[[], Result]) -> Result:
    """Return what `load` makes, or a proxy for it. `load` must be picklable."""
    return cast(Result, Proxy(load)) if is_attached() else load()


def hosted(load: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a module's function that loads a model. The model stays loaded until the arguments change."""
    here: Any = lru_cache(1)(load)
    proxy: Any = lru_cache(1)(lambda *arguments, **options: Proxy(partial(get, *arguments, **options)))
    _caches.extend((here, proxy))

    @wraps(load)
    def get(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return cast(Result, (proxy if is_attached() else here)(*arguments, **options))

    return get


def on_gpu(is_long: bool = False) -> Callable[[Function], Function]:
    """Decorate a module's function that needs no model. One that `is_long`, such as training, holds up no batch."""

    def decorate(function: Any) -> Any:
        proxy = lru_cache(1)(lambda: Proxy(partial(_itself, call), is_long))

        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            return (proxy() if is_attached() else function)(*arguments, **options)

        return call

    return decorate


def batched(size: int) -> Callable[[Function], Function]:
    """Mark a method that maps a list, its first argument, to a list. The server joins callers' lists, up to `size`."""

    def mark(method: Any) -> Any:
        method.batch_size = size
        return method

    return mark


def unload() -> None:
    """Forget every `hosted` model."""
    for cache in _caches:
        cache.cache_clear()


def public_attributes(model: Any) -> dict[str, Any]:
    attributes = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    return {name: value for name, value in attributes.items() if not callable(value)}


class Proxy:
    """Stands in for a model on the GPU. It has copies of the model's public attributes."""

    def __init__(self, load: Callable[[], Any], is_long: bool = False) -> None:
        self._recipe, self._is_long = pickle.dumps(load), is_long
        self._key = hashlib.sha256(self._recipe).hexdigest()
        vars(self).update(self._call(None))

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call("__call__", *arguments, **options)

    def _call(self, method: str | None, /, *arguments: Any, **options: Any) -> Any:
        if _send and is_attached():
            call = Call(self._key, method, arguments, options, self._is_long)
            with suppress(GpuError):
                with suppress(NotLoadedError):
                    return _send(call)
                return _send(call._replace(recipe=self._recipe))
        with locally():
            return getattr(self._here, method)(*arguments, **options) if method else public_attributes(self._here)

    @cached_property
    def _here(self) -> Any:
        return pickle.loads(self._recipe)()


def _itself(function: Function) -> Function:
    return function
