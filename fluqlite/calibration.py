"""Temperature scaling."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline

from fluqlite.engine.calibration import Calibrator, Inputs
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.query import Query
from fluqlite.engine.site import Site
from fluqlite.settings import register

_LOG_TEMPERATURES = np.linspace(-np.log(20), np.log(20), 49)


@register
@dataclass(frozen=True)
class TemperatureScaling(Calibrator):
    r"""Divides the logits z by the temperature that gives the validation rows the lowest NLL.

    .. math:: p(y \mid x) = \operatorname{softmax}(z / T)_y

    Each site sends its loss at 49 temperatures from 1/20 to 20, and the server finds the minimum
    of a spline through their sum. The most probable class never changes.
    """

    about = About(
        name="temperature",
        family="calibration",
        paper="Guo et al. 2017",
        sends="its validation loss at 49 temperatures",
        status="known-answer test",
        departures="A search over a fixed range in one exchange replaces gradient descent.",
    )
    changes_probabilities = True

    async def fit(self, query: Query) -> Fitted:
        replies = (await query.ask(self.losses)).values()
        if not sum(reply["patients"] for reply in replies):
            raise ValueError("A temperature is fitted on validation rows, and no site has any.")
        losses = np.sum([reply["losses"] for reply in replies], axis=0)
        return Fitted({"temperature": best_temperature(losses)})

    def losses(self, site: Site, message: Message) -> Message:
        """Site part: the sum over its validation patients of their mean loss, per temperature."""
        rows = site.rows("validation")
        log_probs = site.predict(rows).log_probs
        below_top = np.ascontiguousarray(log_probs.T) - log_probs.max(axis=1, initial=-np.inf)
        truth, share = below_top[rows.y, np.arange(len(rows))], rows.patient_share
        losses = [
            np.sum(share * (np.log(np.exp(below_top / t).sum(axis=0)) - truth / t))
            for t in np.exp(_LOG_TEMPERATURES)
        ]
        return {"losses": np.array(losses), "patients": rows.patients}

    def apply(self, state: Message, prediction: Prediction, inputs: Inputs) -> Prediction:
        logits = prediction.log_probs if prediction.logits is None else prediction.logits
        scaled = Prediction.from_logits(logits / state["temperature"])
        return replace(prediction, probs=scaled.probs, logits=scaled.logits)


def best_temperature(losses: np.ndarray) -> float:
    """The temperature at the minimum of the summed losses, or 1 if they have none."""
    if losses[0] <= losses.min():
        warnings.warn(
            "The validation rows favour unlimited confidence, as when the model gets all of them "
            "right. They cannot fix a temperature, so it stays at 1.",
            stacklevel=2,
        )
        return 1.0
    spline = CubicSpline(_LOG_TEMPERATURES, losses)
    turns = spline.derivative().roots(extrapolate=False)
    candidates = np.append(turns[np.isfinite(turns)], _LOG_TEMPERATURES[-1])
    return float(np.exp(candidates[spline(candidates).argmin()]))
