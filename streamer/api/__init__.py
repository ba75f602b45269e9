"""streamer from Python: live counts, a data folder as tables, and the prototype embedding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.api.subscribe import subscribe
from streamer.base.errors import InputError
from streamer.exports import Metadata, export
from streamer.store.query import Query as Choice

if TYPE_CHECKING:
    from streamer.api.data_folder import DataFolder
    from streamer.api.embedding import PrototypeEmbedding

__all__ = ["Choice", "DataFolder", "InputError", "Metadata", "PrototypeEmbedding", "export", "subscribe"]
# These load pandas and scikit-learn, which a subscriber has no need of.
_LOADED_ON_USE = {"DataFolder": "data_folder", "PrototypeEmbedding": "embedding"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)
