"""One colour and marker for each method, the same in every figure and on the page."""

# Okabe and Ito's colours less yellow, two of Tol's, and then the furthest from those. Under each
# kind of colour blindness, any two differ about as much as the closest two of Okabe and Ito's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"),
    *("#AABB66", "#553300", "#9988FF", "#BB0033", "#226633", "#000000", "#660066"),
)
# As matplotlib and plotly name them. Their count shares no factor with the colours', so that the
# two do not repeat together. Neighbours, which the two methods of one colour get, look unlike.
MARKERS = {
    **{"o": "circle", "s": "square", "D": "diamond", "^": "triangle-up", "P": "cross"},
    **{"v": "triangle-down", "h": "hexagon", "X": "x"},
}
GREY, GRID = "#555555", "#e8e8e8"
MOST_BANDS = 6  # more blend into one grey


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    return list(MARKERS)[index % len(MARKERS)]
