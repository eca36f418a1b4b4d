"""The viewer that the live page, the reports and audits share: a map, a timeline and the selected explanation."""

from explainers.viewer.events import Event
from explainers.viewer.replay import Replay

__all__ = ["Event", "Replay"]
