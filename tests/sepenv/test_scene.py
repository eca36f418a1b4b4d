from itertools import combinations

import numpy as np
import pytest

from cavok.drawing.export import encode_figure
from cavok.drawing.scene import plot_scene
from sepenv import sector_v0


@pytest.mark.slow
def test_scene_figure_has_no_overlapping_labels(create_lattice):
    batch = sector_v0.batch_env(1, scenario=create_lattice(60))
    batch.reset(0)
    figure = plot_scene(batch.scene(), "lattice")
    encode_figure(figure, "png")
    boxes = [text.get_window_extent().padded(-2) for text in figure.axes[0].texts]
    assert len(boxes) > 10
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_rendered_aircraft_moves_at_constant_speed():
    env = sector_v0.parallel_env(render_mode="rgb_array")
    env.reset(options={"arrivals": [[1, 0]]})
    pixel_columns = []
    for _ in range(3):
        frame = env.render().astype(int)
        is_blue = frame[..., 2] - frame[..., 0] > 100
        pixel_columns.append(np.nonzero(is_blue)[1].mean())
        for _ in range(50):
            env.step({"aircraft_0": 1})
    first_shift, second_shift = np.diff(pixel_columns)
    assert first_shift > 100
    assert second_shift == pytest.approx(first_shift, rel=0.1)
