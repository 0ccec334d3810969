"""What a recipe needs, worked out from the model's configuration alone."""
