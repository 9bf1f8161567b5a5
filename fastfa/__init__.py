"""Factor-analysis speaker verification.

Names are imported when they are first used, so ``import fastfa`` costs almost nothing.
``__init__.pyi`` lists them, for this module and for editors alike.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
