"""The rules of scheduling as pure code, with no I/O and no clock."""
