"""Spanreel works in a notebook."""

from tests.real.components import PYTEST, run_tests, venv_with


def test_in_a_jupyter_kernel():
    run_tests(venv_with("notebook", "ipykernel", "openai", *PYTEST), "tests/real/notebook_app.py")
