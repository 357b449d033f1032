"""Exports that play without this package: SavedModel and LiteRT."""
