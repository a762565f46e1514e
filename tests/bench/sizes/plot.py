"""KL against size, as SVG. It has no background, and its colours read on white and on black."""

import math
from typing import NamedTuple

WIDTH, HEIGHT = 640, 360
LEFT, RIGHT, TOP, BOTTOM = 52, 630, 34, 316
GREY = "#7d8590"
MB_STEP = 20


class Point(NamedTuple):
    megabytes: float
    kl: float
    name: str


class Style(NamedTuple):
    colour: str
    marker: str  # a path from its centre, so that colour is not all that tells the series apart
    joined: bool = True
    named: bool = False


STYLES = (
    Style("#d9730d", "m-3.5 -3.5h7v7h-7z", named=True),
    Style("#a371f7", "m0 -5l5 5l-5 5l-5 -5z", joined=False),
    Style("#2f81f7", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0"),
)


def text(x, y, words, anchor="middle", colour=GREY):
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def line(places, colour, width):
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def marker(x, y, style):
    return f'<path d="M{x:.1f} {y:.1f}{style.marker}" fill="{style.colour}"/>'


def size_ticks(sizes):
    """With room on the right for the last name."""
    first, last = math.floor(min(sizes) / MB_STEP), math.ceil(max(sizes) / MB_STEP + 0.5)
    return [MB_STEP * step for step in range(first, last + 1)]


def kl_ticks(kls):
    ticks = [digit * 10.0**power for power in range(-6, 3) for digit in (1, 2, 5)]
    low, high = max(t for t in ticks if t < min(kls)), min(t for t in ticks if t > max(kls))
    return [tick for tick in ticks if low <= tick <= high]


def svg(title, series):
    """`series` has the points of each of STYLES, by its words in the legend."""
    sizes, kls, _ = zip(*(point for points in series.values() for point in points), strict=True)
    across, up = size_ticks(sizes), kl_ticks(kls)

    def x(megabytes):
        return LEFT + (RIGHT - LEFT) * (megabytes - across[0]) / (across[-1] - across[0])

    def y(kl):
        return BOTTOM - (BOTTOM - TOP) * math.log(kl / up[0]) / math.log(up[-1] / up[0])

    parts = [f"<title>{title}</title>", text(LEFT, 18, title, "start")]
    parts += [line([(LEFT, y(kl)), (RIGHT, y(kl))], GREY, 0.3) for kl in up]
    parts += [text(LEFT - 8, y(kl) + 4, f"{kl:g}", "end") for kl in up]
    parts += [text(x(size), BOTTOM + 18, size) for size in across[:-1]]
    parts.append(text((LEFT + RIGHT) / 2, HEIGHT - 6, "File size, MB"))
    legend = TOP
    for (words, points), style in zip(series.items(), STYLES, strict=True):
        places = [(x(size), y(kl), name) for size, kl, name in sorted(points)]
        if not places:
            continue
        if style.joined:
            parts.append(line([place[:2] for place in places], style.colour, 2))
        parts += [marker(*place[:2], style) for place in places]
        if style.named:
            parts += [text(a + 6, b - 7, name, "start", style.colour) for a, b, name in places]
        legend += 18
        parts += [
            marker(RIGHT - 8, legend - 4, style),
            text(RIGHT - 20, legend, words, "end", style.colour),
        ]
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
