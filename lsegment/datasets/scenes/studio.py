"""Drawing with pyvista, off screen. Each object is drawn alone, which gives its hidden parts too."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lsegment.datasets.scenes import shapes
from lsegment.errors import InputError, missing_extra
from lsegment.structures import Size

Point = tuple[float, float, float]
NEAR, FAR = 1.0, 60.0


@dataclass(frozen=True)
class Camera:
    size: Size
    position: Point
    focus: Point
    view_angle: float = 30.0
    """From top to bottom, in degrees."""


@dataclass(frozen=True)
class Placed:
    label: int
    """Its place in `shapes.NAMES`."""
    x: float
    y: float
    heading: float
    colour: Point
    scale: Point = (1, 1, 1)


@dataclass(frozen=True, eq=False)
class Layer:
    pixels: np.ndarray
    """(height, width, 3) uint8"""
    depth: np.ndarray
    """(height, width) float32, along the camera's axis; infinite where nothing was drawn."""


class Studio:
    def __init__(self, camera: Camera) -> None:
        os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads cost more than frames this small.
        import pyvista as pv

        pv.vtk_verbosity("error")  # It warns of the missing X server before it goes on without one.
        self.camera = camera
        self._plotter = plotter = pv.Plotter(off_screen=True, window_size=camera.size[::-1], lighting="none")
        # Smoothed edges would leave pixels that belong to no one mask.
        plotter.disable_anti_aliasing()
        plotter.set_background("black")
        self._actors = [plotter.add_mesh(mesh, color="white") for mesh in shapes.meshes()]
        for actor in self._actors:
            actor.prop.interpolation, actor.visibility = "phong", False
        self._lights = [pv.Light(intensity=intensity) for intensity in (0.5, 0.5, 0.2)]
        for light in self._lights:
            plotter.add_light(light)
        plotter.camera_position = [camera.position, camera.focus, (0, 0, 1)]
        plotter.camera.view_angle = camera.view_angle
        plotter.show(auto_close=False)
        plotter.camera.clipping_range = (NEAR, FAR)

    def light(self, elevation: float, azimuth: float) -> None:
        """Two lights a quarter turn apart, and one overhead."""
        angles = ((elevation, azimuth), (elevation, azimuth - 90), (90, 0))
        for light, pair in zip(self._lights, angles, strict=True):
            light.set_direction_angle(*pair)

    def draw(self, placed: Placed) -> Layer:
        actor = self._actors[placed.label]
        actor.SetPosition(placed.x, placed.y, 0)
        actor.SetOrientation(0, 0, placed.heading)
        actor.SetScale(*placed.scale)
        actor.GetProperty().SetColor(*placed.colour)
        actor.SetVisibility(True)
        layer = self._frame()
        actor.SetVisibility(False)
        return layer

    def draw_backdrop(self, mesh: Any) -> Layer:
        """`mesh` has a colour for each of its faces, in `rgb`."""
        actor = self._plotter.add_mesh(
            mesh, scalars="rgb", rgb=True, ambient=0.25, reset_camera=False, render=False
        )
        self._plotter.camera.clipping_range = (NEAR, FAR)
        layer = self._frame()
        self._plotter.remove_actor(actor, reset_camera=False, render=False)
        return layer

    def _frame(self) -> Layer:
        """Read from the window itself: `screenshot` and `get_image_depth` would each draw it again."""
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkCommonCore import vtkFloatArray, vtkUnsignedCharArray

        window, (height, width) = self._plotter.render_window, self.camera.size
        assert window
        window.Render()
        colours, distances = vtkUnsignedCharArray(), vtkFloatArray()
        window.GetPixelData(0, 0, width - 1, height - 1, 0, colours, 0)
        window.GetZbufferData(0, 0, width - 1, height - 1, distances)
        z = vtk_to_numpy(distances).reshape(height, width)[::-1]
        depth = np.where(z < 1, NEAR * FAR / (FAR - z * (FAR - NEAR)), np.inf)
        return Layer(vtk_to_numpy(colours).reshape(height, width, 3)[::-1].copy(), depth)


@cache
def studio_for(camera: Camera) -> Studio:
    return Studio(camera)


def require_opengl() -> None:
    """Tries in another process, because VTK answers a missing OpenGL with a segmentation fault."""
    if importlib.util.find_spec("pyvista") is None:
        raise missing_extra("rendering", "pyvista", "render")
    probe = (
        "from vtkmodules import vtkRenderingCore as core, vtkRenderingOpenGL2\n"
        "window = core.vtkRenderWindow(off_screen_rendering=True)\n"
        "window.Render()\n"
        "raise SystemExit(not window.SupportsOpenGL())"
    )
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        raise InputError(
            "rendering needs OpenGL, and none works here. No screen or GPU is needed: on Debian and Ubuntu, "
            "`apt-get install libegl1 libgl1 libgl1-mesa-dri`; on Fedora, `dnf install mesa-libEGL mesa-dri-drivers`"
        )
