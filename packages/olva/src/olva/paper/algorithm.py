"""Training on the source alone, and the paper's two ways of aligning latent vectors. Each changes a model in place."""

from typing import cast

import torch
from da_core.training import Trainer
from torch import Tensor

from olva.model import Model
from olva.paper.losses import exact_plan, kl_divergence, squared_error, transport_loss
from olva.paper.networks import Code, Decoder, Vae, standardised
from olva.preprocessing.slices import Slices
from olva.recipes import Alignment, Retraining
from olva.training import Terms, batch, minimise


def supervise(model: Model, source: Slices, trainer: Trainer) -> None:
    """VAE-0: L_sq + L_dice + β L_KL. The default network brings its own segmentation loss."""
    network, schedule = model.network, model.recipe.source

    def loss(_: int) -> tuple[Tensor, Terms]:
        x, masks = batch(model, *source.take(source.draw(schedule.batch)))
        output = network.learning_pass(x)
        fit, kl = network.loss(output, masks), kl_divergence(output.code.mean, output.code.log_variance)
        return fit + model.recipe.beta * kl, {"segmentation": fit, "kl": kl}

    minimise(trainer, "source", loss, network.parameters(), schedule, network)


def align(model: Model, source: Slices, target: Slices, settings: Alignment, trainer: Trainer) -> None:
    """OLVA: L_sq + L_dice + β L_KL + α L_OT, alternating with the optimal transport plan."""
    network, m = cast(Vae, model.network).train(), settings.batch

    def loss(_: int) -> tuple[Tensor, Terms]:
        x, masks = _both_domains(model, source, target, m)
        code, z, terms = _latent_terms(network, network.features(x))
        fit = terms["segmentation"] = network.loss(network.decode(z[:m], code), masks)
        return fit + model.recipe.beta * terms["kl"] + settings.alpha * terms["transport"], terms

    minimise(trainer, "alignment", loss, network.parameters(), settings, network)


def retrain(model: Model, source: Slices, target: Slices, settings: Retraining, trainer: Trainer) -> None:
    """OLVA-1: α L_OT + β L_KL on the latent layer alone. OLVA-R-1 also rebuilds the input from z."""
    network = cast(Vae, model.network).train()
    painter = Decoder(model.recipe.network.latent, model.grid.size, 3 * model.grid.channels).to(model.device)

    def loss(_: int) -> tuple[Tensor, Terms]:
        x = _both_domains(model, source, target, settings.batch)[0]
        with torch.no_grad():
            features = network.features(x)
        _code, z, terms = _latent_terms(network, features)
        total = model.recipe.beta * terms["kl"] + settings.alpha * terms["transport"]
        if settings.reconstruction:
            terms["reconstruction"] = squared_error(painter(z), standardised(x))
            total = total + settings.reconstruction * terms["reconstruction"]
        return total, terms

    parameters = [*network.latent.parameters(), *painter.parameters()]
    minimise(trainer, "retraining", loss, parameters, settings, network, painter)


def _both_domains(model: Model, source: Slices, target: Slices, count: int) -> tuple[Tensor, Tensor]:
    """Source slices, then as many target slices, drawn independently; and the source's masks."""
    (home, masks), (away, _) = (batch(model, *domain.take(domain.draw(count))) for domain in (source, target))
    return torch.cat([home, away]), masks


def _latent_terms(network: Vae, features: Tensor) -> tuple[Code, Tensor, Terms]:
    """The plan comes from one draw of z, and the loss from another. Convolutions are not random, so both share them."""
    with torch.no_grad():
        plan = exact_plan(*network.latent(features).sample().chunk(2))
    code = network.latent(features)
    z = code.sample()
    terms = {
        "kl": kl_divergence(code.mean, code.log_variance),
        "transport": transport_loss(plan, *z.chunk(2)),
        # Shrinking every code also lowers the transport cost; this curve shows whether that is what happened.
        "latent variance": code.mean.detach().var(0).mean(),
    }
    return code, z, terms
