"""Ties controls to a drawing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets

from servinglab.display import Output, show
from servinglab.plots.style import as_output

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def explore(draw: Callable[..., str], controls: Mapping[str, Any]) -> None:
    """Show the controls above `draw(figure, **values)`, and redraw when one moves."""
    image = ipywidgets.HTML()  # The Image widget has no alt text.

    def drawing(figure: Any) -> str:
        return draw(figure, **{name: control.value for name, control in controls.items()})

    def redraw(_change: object = None) -> None:
        image.value = as_output(drawing).data["text/html"]

    for control in controls.values():
        control.style.description_width = "16em"
        control.layout.width = "39em"
        control.observe(redraw, "value")
    redraw()
    show_widget(ipywidgets.VBox([*controls.values(), image]), lambda: as_output(drawing))


def show_widget(widget: Any, still: Callable[[], Output]) -> None:
    """Show a live widget. A reader who has no kernel sees what `still` makes."""

    def both() -> Output:
        output = still()
        output.data[WIDGET_VIEW] = widget._repr_mimebundle_()[WIDGET_VIEW]
        return output

    show(both)


def slider(description: str, options: Sequence[float], value: float) -> Any:
    return ipywidgets.SelectionSlider(
        description=description, options=options, value=value, continuous_update=False
    )


def dropdown(description: str, options: list[str], value: str) -> Any:
    return ipywidgets.Dropdown(description=description, options=options, value=value)
