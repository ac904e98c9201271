from skds.errors import SkdsWarning  # noqa: F401
