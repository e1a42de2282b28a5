"""The order in which a section's kernels run: as chains, each of which makes one pass over the image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from relay_ops.graph.cut import Merge
from relay_ops.graph.nodes import Tensor
from relay_ops.plan.bands.frames import groups_of
from relay_ops.plan.bands.pieces import ROWS, Operand, Piece
from relay_ops.plan.bands.settings import Banding
from relay_ops.plan.fusion import base_of

# The settings of the chain with these pieces.
Settings: TypeAlias = Callable[[Sequence[Piece]], Banding]


@dataclass(eq=False)
class Link:
    """A piece in a section."""

    piece: Piece
    # For each operand, the link that makes it, if that is in the section.
    sources: list[Link | None]
    # Whether its result is needed after the section.
    escapes: bool
    # The links that need all of its result at once.
    whole_readers: list[Link] = field(default_factory=list)
    # For a variance: the mean that it is taken about, if that is of the same tensor. Both then take one pass.
    mean: Link | None = None

    @property
    def output(self) -> Tensor:
        return self.piece.step.output

    @property
    def gives_rows(self) -> bool:
        return self.piece.is_cut and not self.piece.statistic

    @property
    def must_hold(self) -> bool:
        return self.escapes or bool(self.whole_readers) or not self.gives_rows

    def streams_to(self, operand: Operand) -> bool:
        return self.gives_rows and operand.axes[ROWS] is not None and operand.box == self.piece.frame.box


@dataclass(frozen=True, eq=False)
class Chain:
    """Links that pass rows to each other, or one that runs whole."""

    links: Sequence[Link]
    settings: Banding


@dataclass(frozen=True, eq=False)
class Section:
    """Chains that one native call runs in turn.

    What a chain reads of an earlier one's rows is held if it fits, and else computed again.
    """

    chains: Sequence[Chain]

    @property
    def links(self) -> list[Link]:
        return [link for chain in self.chains for link in chain.links]


def section_of(pieces: Sequence[Piece], escaping: Collection[Tensor], settings: Settings) -> Section:
    links: dict[Tensor, Link] = {}
    # How many passes must come before each.
    levels: dict[Link, int] = defaultdict(int)
    pairs: list[tuple[Link, Link]] = []
    for piece in pieces:
        sources = [links.get(base_of(operand.tensor)) for operand in piece.operands]
        link = links[piece.step.output] = Link(piece, sources, piece.step.output in escaping)
        if len(sources) == 2 and (mean := sources[1]) and _is_about(piece, mean.piece):
            link.piece = replace(piece, operands=[piece.operands[0], Operand(piece.operands[1].tensor)])
            link.mean, sources[1], levels[link] = mean, None, levels[mean]
            pairs.append((mean, link))
        for source, operand in zip(sources, piece.operands, strict=True):
            if source and source.streams_to(operand):
                levels[link] = max(levels[link], levels[source])
                pairs.append((source, link))
            elif source:
                levels[link] = max(levels[link], levels[source] + 1)
                source.whole_readers.append(link)
    groups = groups_of(links.values(), (pair for pair in pairs if levels[pair[0]] == levels[pair[1]]))
    groups.sort(key=lambda group: levels[group[0]])
    return Section([Chain(group, settings([link.piece for link in group])) for group in groups])


def _is_about(variance: Piece, mean: Piece) -> bool:
    if not (variance.statistic and mean.statistic):
        return False
    merges = variance.statistic.merge, mean.statistic.merge
    is_alike = variance.statistic.axes == mean.statistic.axes and list(mean.operands) == [variance.operands[0]]
    is_plain = len(variance.kernel.operations) == len(mean.kernel.operations) == 1
    return merges == (Merge.VARIANCE, Merge.MEAN) and is_alike and is_plain
