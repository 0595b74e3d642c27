"""Whole models that were pickled before the heads became public look for their class here."""

from fastgssl.nn.heads import ShortcutHead

__all__ = ["ShortcutHead"]
