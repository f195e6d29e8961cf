"""The linear term on the vectors of an encoder that is being fine-tuned."""

from feedline.nn.fusion.terms import DenseTerm

#: Its features have a variance of 1 in all, so this lets its outputs vary by about 1.
_LEAST_DEVIATION = 1.0


class TunedTerm(DenseTerm):
    """The vectors that are weighed may explain nothing yet. The encoder learns only through this
    term, so it is never left out."""

    def set_prior(self, deviation: float, weight_in_loss: float) -> None:
        super().set_prior(max(deviation, _LEAST_DEVIATION), weight_in_loss)
