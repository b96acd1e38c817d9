"""Write the list of names in PyTorch's main namespaces, which `lazulite run` answers from."""

import pkgutil
import sys
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "src" / "lazulite" / "compat" / "names.txt"

NAMESPACES = """
    torch torch.Tensor torch.autograd torch.backends torch.cuda torch.distributions torch.fft
    torch.func torch.linalg torch.nn torch.nn.functional torch.nn.init torch.nn.utils torch.optim
    torch.optim.lr_scheduler torch.optim.optimizer torch.special torch.utils torch.utils.data
    torchvision torchvision.datasets torchvision.transforms
""".split()  # noqa: SIM905


def names_in(path: str) -> list[str]:
    """Attributes, and submodules with a slash after each. Of a class, only the public names."""
    found = pkgutil.resolve_name(path)
    names = {name: name for name in dir(found)}
    loaded = [name for name in names if f"{path}.{name}" in sys.modules]
    stored = [module.name for module in pkgutil.iter_modules(getattr(found, "__path__", []))]
    names |= {name: f"{name}/" for name in (*loaded, *stored)}
    hidden = "_" if isinstance(found, type) else "__"
    return sorted(x for x in names.values() if not x.startswith(hidden) or x == "__version__")


def main() -> None:
    blocks = [f"{path}:\n{textwrap.fill(' '.join(names_in(path)), 100)}" for path in NAMESPACES]
    PAGE.write_text("\n\n".join(blocks) + "\n")


if __name__ == "__main__":
    main()
