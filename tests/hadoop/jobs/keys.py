"""Reaches the executors by --py-files."""


def key_of(number):
    return number % 3
