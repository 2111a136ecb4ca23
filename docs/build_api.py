"""Build the API reference from the docstrings: python docs/build_api.py FOLDER"""

import inspect
import sys
from pathlib import Path

import pdoc

import boldsam


def show_inherited(owner: type) -> None:
    """pdoc would leave out what comes from a private base class, such as an optimizer's `step`."""
    for base in owner.__mro__[1:]:
        if base.__module__.startswith("boldsam"):
            for name in vars(base):
                if not name.startswith("_"):
                    setattr(owner, name, inspect.getattr_static(owner, name))


# pdoc does not see a name that loads on first use.
vars(boldsam).update({name: getattr(boldsam, name) for name in boldsam.__all__})
for module in (boldsam.optim, boldsam.bayes, boldsam.nn):
    for _, member in inspect.getmembers(module, inspect.isclass):
        show_inherited(member)
pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc("boldsam", "boldsam.errors", output_directory=Path(sys.argv[1]))
