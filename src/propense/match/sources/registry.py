"""The candidate sources by name.

To add one, write its module, list its class here, and state its stored names in `propense.store.names`.
"""

from propense.match.sources.als import ALSSource
from propense.match.sources.base import CandidateSource
from propense.match.sources.graph import GraphSource
from propense.match.sources.mlr import MLRSource
from propense.match.sources.neighbours import NeighbourSource
from propense.match.sources.popular import PopularSource
from propense.match.sources.repeat import RepeatSource
from propense.match.sources.sequence.source import SequenceSource

_CLASSES: tuple[type[CandidateSource], ...] = (
    MLRSource,
    ALSSource,
    NeighbourSource,
    GraphSource,
    SequenceSource,
    RepeatSource,
    PopularSource,
)
SOURCES = {source.KIND: source for source in _CLASSES}
"""A fused model has those that suit its log and add to the others, in this order."""


def attribute_readers() -> list[str]:
    """Return the titles of the sources that read attributes, for messages."""
    return [source.title() for source in SOURCES.values() if source.READS_ATTRIBUTES]
