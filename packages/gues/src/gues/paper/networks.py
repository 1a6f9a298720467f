"""The generator."""

from itertools import pairwise

from torch import Tensor, nn


class Vae(nn.Module):
    """Maps a normalised image to a perturbation δ in (0, 1). With the paper's sizes it has 41.1 M parameters."""

    def __init__(self, size: int, width: int, latent: int) -> None:
        super().__init__()
        widths = [3, width, 2 * width, 4 * width, 8 * width]
        self.encoder = nn.Sequential(*(_block(nn.Conv2d(a, b, 4, 2, 1)) for a, b in pairwise(widths)), nn.Flatten())
        self.mean, self.log_variance = (nn.Linear(8 * width * (size // 16) ** 2, latent) for _ in range(2))
        self.decoder = nn.Sequential(
            nn.Linear(latent, 8 * width * (size // 8) ** 2),
            nn.Unflatten(1, (8 * width, size // 8, size // 8)),
            _block(nn.ConvTranspose2d(8 * width, 4 * width, 5, 2, 2)),
            _block(nn.ConvTranspose2d(4 * width, 2 * width, 5, 2, 1)),
            _block(nn.ConvTranspose2d(2 * width, width, 5, 2, 2, 1)),
            nn.ConvTranspose2d(width, 3, 5, 1, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """δ, and the mean and log variance of the code. `noise` is ε: N × latent."""
        hidden = self.encoder(x)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        return self.decoder(mean + (log_variance / 2).exp() * noise), mean, log_variance


def _block(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    # Without momentum the stored statistics are the stream's mean, however short it is.
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels, momentum=None), nn.ReLU(inplace=True))
