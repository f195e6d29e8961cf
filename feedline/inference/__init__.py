"""Using a trained run: predicting, scoring and exporting."""
