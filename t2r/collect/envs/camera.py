"""A camera for MuJoCo scenes that casts a ray for each pixel, and so needs no OpenGL."""

import mujoco
import numpy as np

from t2r.errors import ConfigError, did_you_mean

# Where t2r's own camera stands, the point that it looks at, and its field of view in degrees.
# Meta-World's cameras stand so far off that a small image shows the puck as one pixel.
SIDE = "side"
_SIDE_VIEW = np.array([0.55, 0.5, 0.45]), np.array([0.0, 0.7, 0.1]), 50.0

_VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)  # As in MuJoCo's own viewer.
_UNSET_RGBA = (0.5, 0.5, 0.5, 1.0)
_AMBIENT = 0.6


class RayCamera:
    """Draws each shape in one colour, lit from the camera. Textures and sites are not drawn.

    Args:
        model, data: The scene.
        name: 'side', or one of the scene's own cameras.
        size: The side of the square image.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, name: str, size: int) -> None:
        names = [SIDE, *(model.camera(number).name for number in range(model.ncam))]
        if name not in names:
            raise ConfigError(f"There is no camera '{name}' in {names}.{did_you_mean(name, names)}")
        if size < 8:
            raise ConfigError(f"An image needs a side of 8 pixels or more; got {size}.")
        self._model, self._data, self._name = model, data, name
        degrees = _SIDE_VIEW[2] if name == SIDE else model.camera(name).fovy[0]
        self._rays = _pixel_rays(size, degrees)
        # A ray that hits nothing gets the number -1, and so the last row.
        self._colors = 255 * np.array([*(_color(model, n) for n in range(model.ngeom)), (0, 0, 0)])

    def render(self) -> np.ndarray:
        """The scene as it stands, as uint8 (size, size, 3)."""
        origin, rotation = self._pose()
        rays, hit = self._rays @ rotation.T, np.empty(1, np.int32)
        shapes, distances = [], []
        # `mj_multiRay` is twice as fast, but its culling cuts holes in large shapes.
        for ray in rays.reshape(-1, 3):
            distances.append(
                mujoco.mj_ray(self._model, self._data, origin, ray, _VISIBLE_GROUPS, 1, -1, hit)
            )
            shapes.append(hit[0])
        grid = rays.shape[:2]
        light = _light(rays, np.reshape(distances, grid))
        return (self._colors[np.reshape(shapes, grid)] * light[..., None]).astype(np.uint8)

    def _pose(self) -> tuple[np.ndarray, np.ndarray]:
        """The position, and the columns right, up and backward."""
        if self._name != SIDE:
            camera = self._data.camera(self._name)
            return camera.xpos, camera.xmat.reshape(3, 3)
        origin, target, _ = _SIDE_VIEW
        backward = _unit(origin - target)
        right = _unit(np.cross([0, 0, 1], backward))
        return origin, np.stack([right, np.cross(backward, right), backward], axis=1)


def _pixel_rays(size: int, degrees: float) -> np.ndarray:
    """Through the middle of each pixel, for a camera that looks down its -z."""
    across = ((np.arange(size) + 0.5) * 2 / size - 1) * np.tan(np.radians(degrees) / 2)
    x, y = np.meshgrid(across, -across)
    return _unit(np.stack([x, y, -np.ones_like(x)], axis=-1))


def _light(rays: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Brighter where a surface faces the camera. Its slope comes from the neighbouring pixels."""
    normals = _unit(np.cross(*np.gradient(rays * distances[..., None], axis=(0, 1))))
    return _AMBIENT + (1 - _AMBIENT) * np.abs((normals * rays).sum(axis=-1))


def _color(model: mujoco.MjModel, shape: int) -> np.ndarray:
    """A shape's own colour, or else its material's, tinted by the mean of its texture."""
    material = model.geom_matid[shape]
    if material < 0 or tuple(model.geom_rgba[shape]) != _UNSET_RGBA:
        return model.geom_rgba[shape, :3]
    color = model.mat_rgba[material, :3]
    texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture < 0:
        return color
    start, channels = model.tex_adr[texture], model.tex_nchannel[texture]
    length = model.tex_height[texture] * model.tex_width[texture] * channels
    return color * model.tex_data[start : start + length].reshape(-1, channels).mean(0)[:3] / 255


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
