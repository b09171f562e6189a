"""Tests of whether a log can support a verdict on a candidate."""
