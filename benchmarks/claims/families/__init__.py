"""Families of generated claims, whose truth is computed in exact integer arithmetic."""
