"""The ten shapes, as meshes that stand on the plane z = 0 around the origin."""

from typing import Any

from lsegment.structures import Categories

NAMES = (
    "sphere",
    "ellipsoid",
    "torus",
    "cube",
    "lying cuboid",
    "standing cuboid",
    "cylinder",
    "standing thin cylinder",
    "lying thin cylinder",
    "cone",
)
CATEGORIES = Categories.from_coco([{"id": k, "name": name} for k, name in enumerate(NAMES, 1)])
_FACETS = 40


def meshes() -> list[Any]:
    """In the order of `NAMES`."""
    import pyvista as pv

    up, fine = (0, 0, 1), {"u_res": _FACETS, "v_res": _FACETS // 2}
    ball = pv.Sphere(radius=0.5, theta_resolution=_FACETS, phi_resolution=_FACETS // 2)
    built = [
        ball,
        ball.scale((1, 0.5, 0.5)),
        pv.ParametricTorus(0.35, 0.15, clean=True, **fine),
        pv.Cube(x_length=0.71, y_length=0.71, z_length=0.71),
        pv.Cube(x_length=1, y_length=0.45, z_length=0.45),
        pv.Cube(x_length=0.45, y_length=0.45, z_length=1),
        pv.Cylinder(direction=up, radius=0.5, height=0.71, resolution=_FACETS),
        pv.Cylinder(direction=up, radius=0.15, height=0.95, resolution=_FACETS),
        pv.Cylinder(direction=(1, 0, 0), radius=0.15, height=0.95, resolution=_FACETS),
        pv.Cone(direction=up, radius=0.43, height=1, resolution=_FACETS),
    ]
    return [
        mesh.translate((0, 0, -mesh.bounds[4]))
        .clean(tolerance=1e-6)
        .compute_normals(cell_normals=False, split_vertices=True, auto_orient_normals=True)
        for mesh in built
    ]
