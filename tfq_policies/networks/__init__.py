"""Networks, and the heads and layouts that turn their outputs into action values."""
