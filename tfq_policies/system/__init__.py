"""The machine: its files, its memory and its installed libraries."""
