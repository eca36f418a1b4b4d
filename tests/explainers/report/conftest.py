import pytest


@pytest.fixture(scope="session")
def crossing_scenario():
    """Two routes that cross once. Its name would be markup if a page did not escape it."""
    return {"name": '<b>&"', "routes": [[[41.0, -93.0], [41.0, -92.0]], [[40.62, -92.5], [41.4, -92.5]]]}


@pytest.fixture
def click_center(page):
    """A function that clicks with the mouse at the center of an element, whatever covers it."""

    def click_element(selector):
        # One call finds and measures the element, because a new frame replaces the labels of the map.
        box = page.evaluate("(selector) => document.querySelector(selector).getBoundingClientRect()", selector)
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    return click_element
