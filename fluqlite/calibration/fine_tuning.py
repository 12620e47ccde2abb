"""Personalisation that goes only as far as it improves a site's probabilities."""

from dataclasses import dataclass

import numpy as np

from fluqlite.baselines.fine_tuning import FineTuning
from fluqlite.data.preprocessing import MIN_PATIENTS
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.site import Site
from fluqlite.metrics.classification import nll_terms
from fluqlite.settings import register

_MIXES = (0.0, 0.25, 0.5, 0.75, 1.0)


@register
@dataclass(frozen=True)
class CalibratedFineTuning(FineTuning):
    r"""Fine-tuning, after which each site steps back towards the global model as far as pays.

    .. math:: w_k = (1 - \lambda_k)\,w + \lambda_k\,\text{SGD}_k(w)

    The site takes the :math:`\lambda_k \in \{0, 1/4, \dots, 1\}` with the lowest NLL on its
    validation rows, which punishes overconfidence as accuracy does not. A site with fewer than
    five validation patients keeps the global model.

    Args:
        epochs: The passes over the site's training rows.
        lr_factor: Multiplies the last round's learning rate.
    """

    about = About(
        name="calibrated-fine-tuning",
        family="calibration",
        paper="Wortsman et al. 2022",
        sends="weights, row count; at the end its own weights and their mix",
        status="known-answer test",
        departures="The paper mixes weights for accuracy under shift; here sites do so for NLL.",
    )
    tasks = ("classification",)

    async def personalize(self, site: Site, message: Message) -> Message:
        """Site part: train the site's own copy, and choose the mix."""
        rows = site.rows("validation")
        if rows.patients < MIN_PATIENTS:
            return {"mix": 0.0}
        tuned = await super().personalize(site, message)
        mixed = [{name: message[name].lerp(tuned[name], mix) for name in tuned} for mix in _MIXES]
        outputs = site.network.outputs_of(mixed, site.tensors("validation")[0])
        losses = [nll_terms(Prediction.from_logits(own), rows.y) for own in outputs]
        best = np.nanargmin(np.array(losses) @ rows.patient_share)
        return mixed[best] | {"mix": _MIXES[best]}
