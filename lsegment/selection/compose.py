"""From a selection to a panoptic segmentation: the things, with stuff or `background` under them."""

from collections.abc import Sequence

import numpy as np

from lsegment.selection.base import Decision, Selection
from lsegment.structures import VOID, Cells, Mask, Panoptic
from lsegment.structures.spans import overlap_spans


def things_of(selection: Selection, cells: Cells) -> Panoptic:
    """Segment k is the k-th selected candidate. All else is void."""
    selected = selection.decisions == Decision.SELECTED
    segment = np.append(np.cumsum(selected) - 1, VOID)
    return Panoptic.from_spans(
        cells.size, cells.bounds, segment[selection.owners][cells.span_cell], selection.category_ids[selected]
    )


def on_background(things: Panoptic, background_id: int) -> Panoptic:
    spans = np.where(things.span_segment == VOID, len(things), things.span_segment)
    filled = Panoptic.from_spans(
        things.size, things.bounds, spans, np.append(things.category_ids, background_id)
    )
    return filled.without_empty()


def on_stuff(things: Panoptic, stuff: Sequence[tuple[Mask, int]], min_area: int) -> Panoptic:
    """As panopticapi: each (mask, category id) in turn takes what is free, if that is `min_area` pixels."""
    cells = Cells.cut([mask for mask, _ in stuff], things.size)
    in_things, in_stuff, lengths = overlap_spans(things.bounds, cells.bounds)
    thing, cell = things.span_segment[in_things], cells.span_cell[in_stuff]
    free = np.bincount(cell, lengths * (thing == VOID), len(cells))
    owners = np.full(len(cells), VOID)
    category_ids = things.category_ids.tolist()
    for i, (_, category_id) in enumerate(stuff):
        open_cells = cells.of(i)[owners[cells.of(i)] == VOID]
        if free[open_cells].sum() >= max(min_area, 1):
            owners[open_cells] = len(category_ids)
            category_ids.append(category_id)
    spans = np.where(thing == VOID, owners[cell], thing)
    return Panoptic.from_spans(things.size, np.append(0, np.cumsum(lengths)), spans, np.array(category_ids))
