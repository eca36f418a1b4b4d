"""What all commands share: a fast start, and log records on standard error."""

import logging

import pytest

from cavok.commands.log_handler import log_to_stderr

BUILD_APP = """
import sys
from cavok.commands.app import build_app
build_app()
print({"numpy", "torch", "ray"} & set(sys.modules))
"""


@pytest.mark.slow
def test_build_app_imports_no_heavy_dependency(run_python):
    assert run_python(BUILD_APP).strip() == "set()"


@pytest.mark.parametrize(
    ("logger_name", "level", "expected"),
    [
        ("explainers.module", logging.INFO, "message\n"),
        ("sepenv.module", logging.WARNING, "warning: message\n"),
        ("cavok.module", logging.DEBUG, ""),
        ("other_library", logging.INFO, ""),
    ],
)
def test_log_to_stderr_formats_record(capsys, logger_name, level, expected):
    with log_to_stderr():
        logging.getLogger(logger_name).log(level, "message")
    assert capsys.readouterr().err == expected


def test_log_to_stderr_prints_once_when_nested(capsys):
    with log_to_stderr(), log_to_stderr():
        logging.getLogger("cavok").info("message")
    assert capsys.readouterr().err == "message\n"


def test_log_to_stderr_restores_logger():
    logger = logging.getLogger("cavok")
    with log_to_stderr():
        pass
    assert not logger.handlers
    assert logger.propagate
    assert logger.level == logging.NOTSET
