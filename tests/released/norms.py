"""Saved models name this class, so it stays here."""

import torch


class Subclass(torch.nn.LayerNorm):
    pass
