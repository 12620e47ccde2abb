"""A Dirichlet distribution over class probabilities: its losses, and what it predicts."""

import torch
from torch import Tensor
from torch.distributions import Dirichlet

from fluqlite.engine.prediction import Prediction, entropy

_MOST_LOG_EVIDENCE = 20.0


def concentration(log_evidence: Tensor) -> Tensor:
    """One plus each class's evidence, in double precision. A vast total is scaled down."""
    log_evidence = log_evidence.double()
    excess = (log_evidence.logsumexp(dim=1, keepdim=True) - _MOST_LOG_EVIDENCE).clamp(min=0)
    return 1 + (log_evidence - excess).exp()


def expected_cross_entropy(alpha: Tensor, y: Tensor) -> Tensor:
    """The mean of -log p[y] over p ~ Dirichlet(alpha), per row."""
    return alpha.sum(dim=1).digamma() - alpha.gather(1, y[:, None])[:, 0].digamma()


def dirichlet_entropy(alpha: Tensor) -> Tensor:
    """The differential entropy per row, which is largest with no evidence."""
    return Dirichlet(alpha, validate_args=False).entropy()


def predict_from_evidence(log_evidence: Tensor) -> Prediction:
    """The Dirichlet's mean, with its uncertainty split as an ensemble's is, in nats.

    The OOD score is minus the logarithm of the total evidence.
    """
    alpha = concentration(log_evidence)
    total = alpha.sum(dim=1, keepdim=True)
    probs = alpha / total
    aleatoric = (probs * ((total + 1).digamma() - (alpha + 1).digamma())).sum(dim=1).numpy()
    return Prediction(
        probs=probs.numpy(),
        logits=alpha.log().numpy(),
        aleatoric=aleatoric,
        epistemic=(entropy(probs.numpy()) - aleatoric).clip(min=0),
        ood_score=-torch.logsumexp(log_evidence.double(), dim=1).numpy(),
    )
