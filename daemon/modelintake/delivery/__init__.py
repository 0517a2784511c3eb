"""Grouping a delivery's files into models, with one file for each layout."""
