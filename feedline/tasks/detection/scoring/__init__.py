"""From found and true boxes to scores."""
