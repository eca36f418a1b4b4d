"""An episode as an animated GIF, for any environment that has a scene."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from cavok.drawing.renderer import Renderer
from cavok.env.scene import Scene
from cavok.errors import CavokError
from cavok.evaluation.episodes import EpisodeStep
from cavok.utils.output_files import atomic_write

MAX_FRAMES = 300
_FRAME_DURATION_MS = 50
_LAST_FRAME_DURATION_MS = 1500
_MIN_WHITE_LEVEL = 244


class GifRecorder:
    """Records one episode as a GIF. Each time it reaches `MAX_FRAMES`, it drops every second frame.

    Args:
        path: The output file.

    Raises:
        CavokError: If the suffix of `path` is not `.gif`.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".gif":
            raise CavokError(f"The name of a GIF must end in .gif, and {path} does not.")
        self.path = path
        self.scenes: list[Scene] = []

    def capture_scenes(self, episode_steps: Iterable[EpisodeStep]) -> Iterator[EpisodeStep]:
        """Capture the scenes of the first episode.

        Args:
            episode_steps: The steps that `run_episodes` yields.

        Yields:
            All of `episode_steps`, unchanged.
        """
        stride = 1
        is_recording = True
        for episode_step in episode_steps:
            if is_recording and episode_step.step.episode_done[0]:
                self.scenes.append(episode_step.env.scene())
                is_recording = False
            elif is_recording and episode_step.step_index % stride == 0:
                self.scenes.append(episode_step.env.scene())
                if len(self.scenes) == MAX_FRAMES:
                    self.scenes = self.scenes[::2]
                    stride *= 2
            yield episode_step

    def save(self) -> None:
        """Render the captured scenes and write the GIF atomically."""
        renderer = Renderer()

        def render_pixels(scene: Scene) -> np.ndarray:
            return np.asarray(renderer.render(scene))

        palette = _build_palette([render_pixels(scene) for scene in self.scenes[:: 1 + len(self.scenes) // 4]])
        frames = (
            Image.fromarray(render_pixels(scene)).quantize(palette=palette, dither=Image.Dither.NONE)
            for scene in self.scenes
        )
        durations_ms = [_FRAME_DURATION_MS] * (len(self.scenes) - 1) + [_LAST_FRAME_DURATION_MS]
        with atomic_write(self.path) as temporary_path:
            next(frames).save(temporary_path, "GIF", save_all=True, append_images=frames, duration=durations_ms, loop=0)


def _build_palette(sample_frames: list[np.ndarray]) -> Image.Image:
    """Build one palette for all frames, so that only changed pixels are stored and no color flickers."""
    palette = Image.fromarray(np.concatenate(sample_frames)).quantize(255, Image.Quantize.MAXCOVERAGE)
    # Pillow matches colors coarsely, and would map the white background to the nearest light gray.
    colors = np.reshape(palette.getpalette() or [], (-1, 3))
    palette.putpalette(np.where(colors.min(1, keepdims=True) >= _MIN_WHITE_LEVEL, 255, colors).ravel().tolist())
    return palette
