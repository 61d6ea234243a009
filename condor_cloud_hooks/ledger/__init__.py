"""What every annex has spent and reserved, and its budgets."""
