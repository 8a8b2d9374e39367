"""Draws every figure of a summary, as a PNG with its title and caption and a PDF without."""

import gc
import string
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from carbonbench.analysis.summary import Chart, Drawing, Plot, Summary, WinChart
from carbonbench.core.files import replacing, write_text
from carbonbench.core.startup import collector_paused
from carbonbench.report.figures.files import CAPTIONS, figure_paths, keep_only
from carbonbench.report.figures.frame import DPI, SMALL, Titled
from carbonbench.report.figures.frontier import frontier_figure
from carbonbench.report.figures.lettering import fonts_of, write_small_font
from carbonbench.report.figures.palette import GREY, GRID
from carbonbench.report.figures.plots import plot_figure
from carbonbench.report.figures.wins import win_figure
from carbonbench.report.latex import latex_figures

STYLE = {
    "text.parse_math": False,  # a user's dollar signs are text
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # or the axes are measured to place a title that they do not have
    "grid.color": GRID,
    "grid.linewidth": 0.7,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def write_figures(summary: Summary, folder: Path) -> list[Path]:
    drawings = summary.figures
    paths = figure_paths(folder, drawings)
    written = [*(path for pair in paths for path in pair), folder / CAPTIONS]
    index, captions = keep_only(folder, written), {}
    with house_style(), TemporaryDirectory() as scratch, collector_paused():
        font = Path(scratch, "font.ttf")
        write_small_font(string.printable + "≤…" + summary.model_dump_json(), font)
        for drawing, (png, pdf) in zip(drawings, paths, strict=True):
            captions[pdf.name] = _write(figure_of(drawing, summary), font, png, pdf)
            # A figure is full of cycles, and is all that is young.
            gc.collect(0)
    narrow = [
        n for n, own in zip(captions, drawings, strict=True) if isinstance(own, Plot) and own.column
    ]
    write_text(folder / CAPTIONS, latex_figures(captions, narrow))
    return [*written, index]


def _write(figure: Titled, font: Path, png: Path, pdf: Path) -> list[str]:
    for text in figure.findobj(Text):
        if len(families := fonts_of(text.get_text())) > 1:
            text.set_fontfamily(families)
        else:
            text.get_fontproperties().set_file(font)
    with replacing(png) as partial:
        _in_few_colours(figure).save(partial, "PNG", dpi=(DPI, DPI))
    with replacing(pdf) as partial:
        figure.savefig(partial, bbox_inches=figure.bare(), metadata={"CreationDate": None})
    return figure.words


def _in_few_colours(figure: Titled) -> Image.Image:
    """With a palette it is quick to compress, and small enough for the page to hold as it is."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGB", size, pixels, "raw", "RGBX")
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    # The background was averaged with the palest edges.
    palette, background = image.getpalette() or [], 3 * image.crop((0, 0, 1, 1)).tobytes()[0]
    palette[background : background + 3] = [255] * 3
    image.putpalette(palette)
    return image


def figure_of(drawing: Drawing, summary: Summary) -> Titled:
    if isinstance(drawing, Chart):
        return frontier_figure(drawing, summary.methods, summary.confidence)
    if isinstance(drawing, WinChart):
        return win_figure(drawing, summary.methods, summary.confidence)
    return plot_figure(drawing, summary.methods)


def house_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", STYLE])
