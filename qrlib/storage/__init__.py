"""Stored fits: `values` says what a file can hold, and `files` writes and reads it."""

from qrlib.storage.files import load, save
from qrlib.storage.values import Storable, Supplied

__all__ = ["Storable", "Supplied", "load", "save"]
