import warnings

import pytest
from matplotlib.figure import Figure

from cavok.drawing import fonts
from cavok.drawing.export import encode_figure


def create_figure(content):
    figure = Figure(figsize=(2, 1))
    return figure, figure.text(0.1, 0.5, content)


@pytest.mark.parametrize("file_format", ["png", "pdf", "svg"])
@pytest.mark.parametrize("content", ["北京 A1", "서울", "กรุงเทพ", "दिल्ली", "القاهرة", "Москва"])
def test_encode_figure_has_no_missing_glyph(content, file_format):
    figure, _ = create_figure(content)
    with warnings.catch_warnings(record=True, action="always") as records:
        encode_figure(figure, file_format)
    assert [str(record.message) for record in records] == []


def test_encode_figure_keeps_text_in_svg():
    assert "北京".encode() in encode_figure(create_figure("北京")[0], "svg")


def test_make_text_legible_keeps_characters_that_a_font_has():
    _, text = create_figure("Москва 5°")
    fonts.make_text_legible(text)
    assert text.get_text() == "Москва 5°"


def test_make_text_legible_transliterates_without_a_font(monkeypatch):
    monkeypatch.setattr(fonts, "_find_family", lambda character: None)
    _, text = create_figure("北京 A1")
    fonts.make_text_legible(text)
    assert text.get_text() == "BeiJing A1"
