"""Scripted policies to compare learned policies with."""
