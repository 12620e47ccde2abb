"""Drawn images that resemble chest X-rays. They show no patient and teach nothing clinical."""

import numpy as np

from fluqlite.randomness import stream

_FEATHER = 5.0


class _Canvas:
    """Draws a batch of images at once, in coordinates from -1 to 1 with ``v`` pointing down."""

    def __init__(self, count: int, size: int, rng: np.random.Generator) -> None:
        self.count, self.rng = count, rng
        axis = np.linspace(-1, 1, size, dtype=np.float32)
        zoom, tilt = self.draw(0.9, 1.1), self.draw(-0.1, 0.1)
        across, down = axis + self.draw(-0.07, 0.07), axis[:, None] + self.draw(-0.07, 0.07)
        self.u, self.v = zoom * (across + tilt * down), zoom * (down - tilt * across)

    def draw(self, low: float, high: float) -> np.ndarray:
        """One uniform number per image."""
        return self.rng.uniform(low, high, (self.count, 1, 1)).astype(np.float32)

    def distance(self, u: np.ndarray | float, v: np.ndarray | float, *radii: float) -> np.ndarray:
        """The squared distance from a centre, which is 1 on an ellipse with these two radii."""
        return ((self.u - u) / radii[0]) ** 2 + ((self.v - v) / radii[1]) ** 2

    def ellipse(self, u: float, v: float, *radii: float) -> np.ndarray:
        """1 inside and 0 outside, with a soft edge."""
        return 0.5 + 0.5 * np.tanh(_FEATHER * 0.5 * (1 - self.distance(u, v, *radii)))

    def chest(self) -> np.ndarray:
        """A healthy chest: bright body and heart, dark lungs crossed by ribs."""
        lungs = self.ellipse(-0.42, -0.05, 0.3, 0.68) + self.ellipse(0.42, -0.05, 0.3, 0.68)
        lungs *= 1 - self.ellipse(0.12, 0.38, 0.3, 0.3)
        ribs = np.sin(self.draw(15, 20) * (self.v - 0.35 * self.u**2) + self.draw(0, 2 * np.pi))
        body = 0.12 + 0.6 * self.ellipse(0, 0.15, 0.98, 1.5)
        return body + lungs * (0.04 * ribs - self.draw(0.36, 0.46))

    def spot(self) -> np.ndarray:
        """The squared distance from a random place in either lung."""
        side = np.sign(self.draw(-1, 1))
        return self.distance(side * self.draw(0.36, 0.52), self.draw(-0.45, 0.25), 1, 1)

    def film(self, image: np.ndarray) -> np.ndarray:
        """Add noise and a varying exposure, and return 8-bit pixels."""
        noise = self.draw(0.02, 0.05) * self.rng.standard_normal(image.shape, np.float32)
        exposed = self.draw(0.85, 1.15) * image + self.draw(-0.05, 0.05) + noise
        return np.rint(255 * exposed.clip(0, 1)).astype(np.uint8)


def chest_images(count: int = 4000, size: int = 28) -> tuple[np.ndarray, np.ndarray]:
    """Return images and labels, where 1 means an opacity in a lung.

    Healthy lungs have faint shadows too, and the two ranges of strength overlap, so that some
    images are ambiguous to any model.
    """
    rng = stream("phantoms")
    canvas = _Canvas(count, size, rng)
    ill = rng.random(count) < 0.6
    strength = np.where(ill[:, None, None], canvas.draw(0.1, 0.5), canvas.draw(0, 0.14))
    shadow = strength * np.exp(-canvas.spot() / canvas.draw(0.22, 0.34) ** 2)
    return canvas.film(canvas.chest() + shadow), ill.astype(np.int64)


def lesion_slices(
    patients: int = 150, slices: int = 8, size: int = 32
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return images, masks and patient ids: slices through one ball-shaped lesion per patient."""
    canvas = _Canvas(patients, size, stream("phantom-masks"))
    chest, spot = canvas.chest(), canvas.spot()
    radius, centre, strength = canvas.draw(0.15, 0.3), canvas.draw(-0.2, 0.2), canvas.draw(0.1, 0.4)
    images, masks = [], []
    for depth in np.linspace(-0.4, 0.4, slices):
        inside = 1 - (spot + (depth - centre) ** 2) / radius**2
        images.append(canvas.film(chest + strength * (0.5 + 0.5 * np.tanh(_FEATHER * inside))))
        masks.append((inside > 0).astype(np.uint8))
    return np.concatenate(images), np.concatenate(masks), np.tile(np.arange(patients), slices)
