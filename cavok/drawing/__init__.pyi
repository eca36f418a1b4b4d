from .export import save_figure as save_figure
