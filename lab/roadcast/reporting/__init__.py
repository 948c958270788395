"""Findings, tables, charts and the page that the reports of `eval` and `simulate` are made of."""
