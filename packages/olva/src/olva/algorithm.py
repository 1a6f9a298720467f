"""Training on the source alone, and the paper's two ways of aligning latent vectors. Each changes a model in place."""

import torch
from da_core.training import Trainer
from torch import Tensor

from olva.augment import augmented
from olva.losses import kl_divergence, squared_error, transport_loss
from olva.model import Model
from olva.networks import Code, Decoder, Vae, standardised
from olva.optimisers import Descent
from olva.recipes import Alignment, Retraining
from olva.slices import Slices
from olva.transport import exact_plan


def supervise(model: Model, source: Slices, trainer: Trainer) -> None:
    network, schedule = model.network.train(), model.recipe.source
    descent = Descent(network.parameters(), schedule)

    def step(index: int) -> dict[str, Tensor]:
        x, masks = prepared(model, *source.take(source.draw(schedule.batch)))
        output = network(x)
        fit, kl = network.loss(output, masks), kl_divergence(output.code.mean, output.code.log_variance)
        descent.step(fit + model.recipe.beta * kl, index)
        return {"segmentation": fit, "kl": kl}

    trainer.run("source", step, schedule.steps, [network, *descent.optimisers])


def align(model: Model, source: Slices, target: Slices, settings: Alignment, trainer: Trainer) -> None:
    """OLVA: L_sq + L_dice + β L_KL + α L_OT, alternating with the plan."""
    network, m = _vae(model).train(), settings.batch
    descent = Descent(network.parameters(), settings)

    def step(index: int) -> dict[str, Tensor]:
        x, masks = _both_domains(model, source, target, m)
        code, z, terms = _latent_terms(network, network.features(x))
        fit = network.loss(network.decode(z[:m], code), masks)
        descent.step(fit + model.recipe.beta * terms["kl"] + settings.alpha * terms["transport"], index)
        return {"segmentation": fit, **terms}

    trainer.run("alignment", step, settings.steps, [network, *descent.optimisers])


def retrain(model: Model, source: Slices, target: Slices, settings: Retraining, trainer: Trainer) -> None:
    """OLVA-1: α L_OT + β L_KL on the latent layer alone. OLVA-R-1 also rebuilds the input from z."""
    network = _vae(model).train()
    painter = Decoder(model.recipe.network.latent, model.grid.size, 3).to(model.device)
    descent = Descent([*network.latent.parameters(), *painter.parameters()], settings)

    def step(index: int) -> dict[str, Tensor]:
        x, _ = _both_domains(model, source, target, settings.batch)
        with torch.no_grad():
            features = network.features(x)
        _, z, terms = _latent_terms(network, features)
        loss = model.recipe.beta * terms["kl"] + settings.alpha * terms["transport"]
        if settings.reconstruction:
            terms["reconstruction"] = squared_error(painter(z), standardised(x))
            loss = loss + settings.reconstruction * terms["reconstruction"]
        descent.step(loss, index)
        return terms

    trainer.run("retraining", step, settings.steps, [network, painter, *descent.optimisers])


def prepared(model: Model, x: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Slices and their classes as an augmented batch on the model's device."""
    return augmented(x.to(model.device), classes.to(model.device), model.classes, model.recipe.augmentation)


def _both_domains(model: Model, source: Slices, target: Slices, count: int) -> tuple[Tensor, Tensor]:
    """Source slices, then as many target slices, drawn independently; and the source's masks."""
    home, masks = prepared(model, *source.take(source.draw(count)))
    x, background = (part.to(model.device) for part in target.take(target.draw(count)))
    away, _ = augmented(x, background, 1, model.recipe.augmentation)
    return torch.cat([home, away]), masks


def _latent_terms(network: Vae, features: Tensor) -> tuple[Code, Tensor, dict[str, Tensor]]:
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


def _vae(model: Model) -> Vae:
    if not isinstance(model.network, Vae):
        raise TypeError("latent alignment needs the paper's network")
    return model.network
