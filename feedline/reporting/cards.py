"""Draws exhibits for TensorBoard's cards. A card is small, so each gets one chart or two photos."""

from string import ascii_uppercase

import numpy as np
from PIL import Image, ImageDraw

from feedline.reporting.axes import Layout, PlacedSeries
from feedline.tasks.review import GREY, Chart, Confusion, Samples
from feedline.tasks.review.pictures import (
    CARD_HEIGHT,
    CARD_WIDTH,
    FONT_SIZE,
    INK,
    LINE_HEIGHT,
    blank_card,
    labelled_grid,
    shortened,
    text_width,
    write,
)

_GRID, _SHADE, _DIAGONAL = "#e2e6eb", "#f0f2f5", "#aab2bd"
_GAP = 8
_PICTURES_ON_A_CARD = 2
#: With more rows, a matrix's text would not fit.
_MOST_CLASSES = 11
_MOST_LABEL_WIDTH, _MOST_NAME_WIDTH = 200, 400
_EMPTY_CELL, _FULL_CELL = np.array([243, 245, 248]), np.array([31, 99, 190])
#: A cell with more than this share of its row is dark, and needs white text.
_DARK_SHARE = 0.55
_MANY_DOTS = 200


def chart_card(chart: Chart) -> Image.Image:
    canvas, draw = blank_card()
    bottom = CARD_HEIGHT - LINE_HEIGHT * (2 if chart.x_title else 1) - _GAP
    legend = _legend_places(chart)
    lines = 2 + max((line for _, line in legend), default=0)
    plot = Layout(chart, CARD_WIDTH, lines * LINE_HEIGHT + 2 * _GAP, bottom, FONT_SIZE)
    if chart.shaded_from is not None:
        draw.rectangle((float(plot.x(chart.shaded_from)), plot.top, plot.right, bottom), _SHADE)
    for y, label in plot.y_ticks:
        draw.line((plot.left, y, plot.right, y), _GRID, width=2)
        write(draw, (plot.left - _GAP, y), label, anchor="rm")
    for x, label, middle in plot.x_ticks:
        draw.line((x, plot.top, x, bottom), _GRID, width=2)
        write(draw, (middle, bottom + _GAP), label, anchor="mt")
    for placed in plot.series:
        _draw_series(draw, placed)
    if chart.has_diagonal:
        draw.line((plot.left, bottom, plot.right, plot.top), _DIAGONAL, width=2)
    write(draw, (0, 0), shortened(chart.title, CARD_WIDTH))
    write(draw, (0, LINE_HEIGHT), chart.y_title)
    below = (CARD_WIDTH / 2, CARD_HEIGHT)
    write(draw, below, shortened(chart.x_title, CARD_WIDTH), anchor="md")
    for placed, (right, line) in zip(plot.series, legend, strict=True):
        name = shortened(placed.series.name, _MOST_NAME_WIDTH)
        write(draw, (plot.right - right, (1 + line) * LINE_HEIGHT), name, placed.color, anchor="ra")
    return canvas


def _legend_places(chart: Chart) -> list[tuple[float, int]]:
    """For each series, how far from the right its name ends, and in which line."""
    places, right, line = [], 0.0, 0
    room = CARD_WIDTH - text_width(chart.y_title) - 2 * FONT_SIZE
    for series in reversed(chart.series):
        width = min(text_width(series.name), _MOST_NAME_WIDTH)
        if right and width and right + width > room:
            right, line = 0, line + 1
        places.append((right, line))
        right += width + FONT_SIZE
    return [(right, line - from_below) for right, from_below in reversed(places)]


def _draw_series(draw: ImageDraw.ImageDraw, placed: PlacedSeries) -> None:
    for bar in placed.bars:
        draw.rectangle(bar, _GRID if placed.series.color == GREY else placed.color)
    for line in placed.lines:
        draw.line(line.flatten().tolist(), placed.color, width=4)
    for dot in placed.dots.tolist():
        draw.circle(dot, 3 if len(placed.dots) > _MANY_DOTS else 6, placed.color)
    if placed.mark is not None:
        draw.circle(list(placed.mark), 11, outline=placed.color, width=4)


def confusion_card(confusion: Confusion) -> Image.Image:
    counts, names = _within_a_card(confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    left, top = min(max(map(text_width, names)) + _GAP, _MOST_LABEL_WIDTH), 2 * LINE_HEIGHT + _GAP
    row_titles, column_titles = names, names
    if max(map(text_width, names)) > (CARD_WIDTH - left) / len(names):
        # The columns are too narrow for their names, so each row gets a letter for them to go by.
        column_titles = list(ascii_uppercase[: len(names)])
        row_titles = list(map("{} ({})".format, names, column_titles))
        left = min(max(map(text_width, row_titles)) + _GAP, _MOST_LABEL_WIDTH)
    width, height = (CARD_WIDTH - left) / len(names), (CARD_HEIGHT - top) / len(names)
    heading, values = "rows: true, columns: predicted", counts
    if text_width(str(counts.max())) > width:
        heading, values = f"{heading}; in % of the row", np.rint(100 * shares).astype(int)

    canvas, draw = blank_card()
    write(draw, (0, 0), heading)
    for index, (of_row, of_column) in enumerate(zip(row_titles, column_titles, strict=True)):
        beside = (left - _GAP, top + (index + 0.5) * height)
        write(draw, beside, shortened(of_row, left - _GAP), anchor="rm")
        above = (left + (index + 0.5) * width, top - _GAP)
        write(draw, above, shortened(of_column, width), anchor="ms")
    for (row, column), share in np.ndenumerate(shares):
        x, y = left + column * width, top + row * height
        color = np.rint(_EMPTY_CELL + (_FULL_CELL - _EMPTY_CELL) * share).astype(int)
        draw.rectangle((x, y, x + width - 3, y + height - 3), tuple(color.tolist()))
        if counts[row, column]:
            ink = "white" if share > _DARK_SHARE else INK
            write(draw, (x + width / 2, y + height / 2), str(values[row, column]), ink, anchor="mm")
    return canvas


def _within_a_card(confusion: Confusion) -> tuple[np.ndarray, list[str]]:
    """Of too many classes, those with the lowest F1 stay, and the others become one."""
    counts, names = confusion.counts, list(confusion.names)
    if len(names) <= _MOST_CLASSES:
        return counts, names
    totals = counts.sum(axis=0) + counts.sum(axis=1)
    f1 = np.where(totals > 0, 2 * counts.diagonal() / np.maximum(totals, 1), 2)
    if confusion.has_others:
        f1[-1] = np.inf
    kept = np.sort(f1.argsort(stable=True)[: _MOST_CLASSES - 1])
    place_of = np.full(len(names), len(kept))
    place_of[kept] = np.arange(len(kept))
    merging = np.eye(_MOST_CLASSES, dtype=counts.dtype)[place_of]
    return merging.T @ counts @ merging, [*(names[label] for label in kept), "all others"]


def sample_cards(exhibit: Samples) -> list[Image.Image]:
    pictures, captions = [], []
    for sample in exhibit.samples:
        about = [*(f"{title}: {text}" for title, text in sample.facts.items()), sample.name]
        if exhibit.has_fine_detail:
            about = ["; ".join(about[:-1]), sample.name]
        for index, (title, picture) in enumerate(sample.pictures.items()):
            pictures.append(picture)
            captions.append([*filter(None, [title]), *([] if index else about)])
    on_a_card = 1 if exhibit.has_fine_detail else _PICTURES_ON_A_CARD
    cards = [slice(start, start + on_a_card) for start in range(0, len(pictures), on_a_card)]
    return [labelled_grid(pictures[card], captions[card]) for card in cards]
