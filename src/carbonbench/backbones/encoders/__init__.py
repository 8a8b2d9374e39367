"""Encoders of text, images and audio."""
