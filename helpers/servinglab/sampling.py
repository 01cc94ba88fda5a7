"""Reading something again and again while other work runs."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from servinglab.errors import BadInputError, ServinglabError
from servinglab.i18n import _

if TYPE_CHECKING:
    import pandas as pd

PACED = "paced"  # The column or key that marks figures from a paced engine.


def marked_as_paced(table: "pd.DataFrame") -> "pd.DataFrame":
    """The column is for the reader. `attrs` follows the other columns when they are picked out."""
    marked = table.assign(**{PACED: True})
    marked.attrs[PACED] = True
    return marked


class Readings(dict[str, float]):
    """Values by name. Asking for the total of series that have none says what to ask for."""

    def __missing__(self, name: str) -> float:
        _refuse_if_split(name, self)
        raise KeyError(name)


def _refuse_if_split(name: str, known: Iterable[str]) -> None:
    if series := [each for each in known if each.startswith(f"{name}{{")]:
        raise BadInputError(
            _(
                "`{name}` is not added up over its labels, because the sum may mean nothing. "
                "Ask for one series, such as: {series}",
                name=name,
                series=", ".join(series[:6]),
            )
        )


class Recording:
    """Samples `read` in the background during a `with` block, and once at each end."""

    def __init__(self, read: Callable[[], Mapping[str, float]], interval: float) -> None:
        if not interval > 0:
            raise BadInputError(_("`{name}` must be greater than zero.", name="interval"))
        self._read = read
        self._interval = interval
        self._samples: dict[float, Mapping[str, float]] = {}
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> "Recording":
        self._samples[0.0] = self._read()
        self._began = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._thread.join()
        self._sample()

    @property
    def frame(self) -> "pd.DataFrame":
        """One row per sample, indexed by seconds. A reading that failed is a row of NaN."""
        import pandas as pd

        samples = dict(self._samples)
        frame = pd.DataFrame(list(samples.values()), index=pd.Index(samples, name="seconds"))
        return marked_as_paced(frame) if PACED in frame else frame

    def peak(self, name: str) -> float:
        """The highest value that a gauge was seen to have."""
        return float(self._column(name).max())

    def increase(self, name: str) -> float:
        """How much a counter grew."""
        latest = self._column(name).dropna().iloc[-1]
        # A counter with labels is not on the page until it has counted something.
        return float(latest - self._samples[0.0].get(name, 0))

    def _column(self, name: str) -> "pd.Series[float]":
        frame = self.frame
        _refuse_if_split(name, frame.columns)
        return frame[name]

    def _keep_sampling(self) -> None:
        while not self._finished.wait(self._interval):
            self._sample()

    def _sample(self) -> None:
        try:
            values = self._read()
        except ServinglabError:
            values = {}
        self._samples[time.perf_counter() - self._began] = values
