"""Short ways to write a Change."""

from gpumon.schema import Change


def flag(name, value):
    return Change("flag", name, "set", new=value)


def unset(name, kind="flag"):
    return Change(kind, name, "unset")


def env(name, value):
    return Change("env", name, "set", new=value)
