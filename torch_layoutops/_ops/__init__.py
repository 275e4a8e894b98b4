"""The ops of torch.ops.layoutops. Importing this registers those of every module in the folder."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)
