"""Tables and images as a tool's arguments, with their real libraries."""

from tests.real.components import PYTEST, run_tests, venv_with


def test_tables_and_images():
    run_tests(
        venv_with("tables", "pandas", "polars", "pyarrow", "pillow", *PYTEST), "tests/real/tables_app.py"
    )
