"""The resize. `template.py` chooses among the forms beside it."""
