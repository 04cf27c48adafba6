"""A matplotlib backend. Showing a figure saves it as a picture, unless the program has done so."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg


class FigureCanvas(FigureCanvasAgg):
    is_saved = False

    def print_figure(self, filename: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(filename, str | Path) and Path(filename).resolve().is_relative_to(_FOLDER):
            self.is_saved = True
        return super().print_figure(filename, *args, **kwargs)


_FOLDER = Path("/tmp/files")


def show(**_: Any) -> None:
    paths = (_FOLDER / f"plot-{n}.png" for n in count(int(os.environ["FIRST_PLOT"])))
    unused = (path for path in paths if not path.exists())
    for figure in map(pyplot.figure, pyplot.get_fignums()):
        if figure.axes and not getattr(figure.canvas, "is_saved", False):
            figure.savefig(next(unused), bbox_inches="tight")
    pyplot.close("all")
