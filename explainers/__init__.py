"""Explainers whose claims can be checked. They are independent of any specific environment."""
